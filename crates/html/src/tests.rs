use super::*;
use vramtrace_analysis::{DeviceReport, Finding, Group, Point, Segment, Site, Span, StackFrame, Verdict};

fn report_of(processes: Vec<ProcessReport>) -> Report {
    let groups = (0..processes.len()).map(|index| Group { processes: vec![index], differs: None }).collect();
    Report { processes, groups, ..Report::default() }
}

fn data_of(page: &str) -> serde_json::Value {
    let (_, rest) = page.split_once(r#"<script id="data" type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn markup_and_escapes_in_a_holder_stay_text() {
    let holder = Some("</script><!-- /* script */ \x1b[2J".to_owned());
    let findings = vec![Finding { holder, ..Finding::default() }];
    let page = render(&report_of(vec![ProcessReport { findings, ..ProcessReport::default() }]), |_| None);
    let holder = &data_of(&page)["processes"][0]["findings"][0]["holder"];
    assert_eq!(holder, r"</script><!-- /* script */ \u{1b}[2J");
    assert_eq!(page.matches("</script>").count(), 2);
}

#[test]
fn a_vast_report_stays_under_five_megabytes_and_keeps_its_totals() {
    let (findings, points) = (1500, 2000);
    let finding = |index: u64| {
        let frame = |depth| StackFrame { function: format!("{index}:{depth:0200}"), ..StackFrame::default() };
        Finding {
            verdict: if index == 0 { Verdict::Leak } else { Verdict::Steady },
            device: Some(0),
            bytes: points - 1,
            sites: vec![Site { stack: (0..20).map(frame).collect(), ..Site::default() }],
            timeline: (0..points).collect(),
            ..Finding::default()
        }
    };
    let live =
        (0..100_000).map(|index| Span { offset: index * 1024, bytes: 512, finding: Some(0) }).collect();
    let process = ProcessReport {
        findings: (0..findings).map(finding).collect(),
        timeline: (0..points).map(|step| Point { step, ..Point::default() }).collect(),
        devices: vec![DeviceReport {
            segments: vec![Segment { address: 0, bytes: 1 << 30, live }],
            ..DeviceReport::default()
        }],
        ..ProcessReport::default()
    };
    let page = render(&report_of(vec![process]), |_| None);
    assert!(page.len() < 5_000_000, "{} bytes", page.len());

    let process = &data_of(&page)["processes"][0];
    assert_eq!(process["findings"][0]["verdict"], "leak");
    assert_eq!(process["finding_count"], findings);
    let last = |band: &serde_json::Value| band[1].as_array().unwrap().last().unwrap().as_u64().unwrap();
    let charted: u64 = process["charts"][0]["bands"].as_array().unwrap().iter().map(last).sum();
    assert_eq!(charted, findings * (points - 1));
    let spans = process["devices"][0]["segments"][0]["live"].as_array().unwrap();
    assert_eq!(spans.iter().map(|span| span[1].as_u64().unwrap()).sum::<u64>(), 100_000 * 512);
}
