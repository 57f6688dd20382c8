use super::*;
use vramtrace_analysis::{Finding, Group, Settings, analyse};
use vramtrace_capture::{
    Action, Block, Call, Chain, ChainId, Device, Event, Frame, FrameId, Level, Moment, Origin, OriginId,
    Place, Process, Usage,
};

fn data_of(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"<script id="data" type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

/// A capture with so many stacks, each of `depth` long frames of its own.
fn capture_of(stacks: u32, depth: u32) -> Capture {
    let mut capture = Capture::new(Process::default());
    for index in 0..stacks * depth {
        let call = Call { function: format!("{index:0200}"), ..Call::default() };
        capture.frames.push(Frame { place: Place::Named, calls: vec![call] });
    }
    for index in 0..stacks {
        capture
            .chains
            .push(Chain { frames: (index * depth..(index + 1) * depth).map(FrameId).collect(), cut: false });
        capture.origins.push(Origin { native: ChainId(index + 1), ..Origin::default() });
        capture.usage.push(Usage::default());
    }
    capture
}

fn page_of(capture: Capture) -> String {
    render(&analyse(std::slice::from_ref(&capture), &Settings::default()), |_| Some(capture.clone()))
}

fn moment<'a>(data: &'a Value, reason: &str) -> &'a Value {
    let moments = data["processes"][0]["memories"][0]["moments"].as_array().unwrap();
    moments.iter().find(|moment| moment["reason"] == reason).unwrap()
}

fn sum(rows: &Value, column: usize) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[column].as_u64().unwrap()).sum()
}

#[test]
fn markup_and_escapes_in_a_holder_stay_text() {
    let holder = Some("</script><!-- /* script */ \x1b[2J".to_owned());
    let findings = vec![Finding { holder, ..Finding::default() }];
    let report = Report {
        processes: vec![ProcessReport { findings, ..ProcessReport::default() }],
        groups: vec![Group { processes: vec![0], differs: None }],
        ..Report::default()
    };
    let page = render(&report, |_| None);
    let holder = &data_of(&page)["processes"][0]["findings"][0]["holder"];
    assert_eq!(holder, r"</script><!-- /* script */ \u{1b}[2J");
    assert_eq!(page.matches("</script>").count(), 2);
}

#[test]
fn a_vast_capture_stays_under_five_megabytes_and_keeps_its_totals() {
    let (stacks, blocks) = (1500, 40_000);
    let mut capture = capture_of(stacks, 20);
    let block = |index: u32| Block {
        address: u64::from(index + 1) * 1024,
        size: 512,
        origin: OriginId(index % stacks + 1),
        ..Block::default()
    };
    capture.blocks = (0..blocks).map(block).collect();
    let page = page_of(capture);
    assert!(page.len() < 5_000_000, "{} bytes", page.len());

    let (data, bytes) = (data_of(&page), u64::from(blocks) * 512);
    assert!(data["processes"][0]["stacks"].as_array().unwrap().len() < stacks as usize);
    assert_eq!(sum(&moment(&data, "now")["levels"], 1), bytes);
    assert_eq!(sum(&data["processes"][0]["memories"][0]["traces"][0]["blocks"], 3), bytes);
}

#[test]
fn the_peak_is_the_true_one_where_the_ledger_described_a_moment_near_it() {
    let (mut capture, origin) = (capture_of(1, 1), OriginId(1));
    let changes =
        [(Action::Allocate, 1000), (Action::Free, 1000), (Action::Allocate, 1001), (Action::Free, 1001)];
    let event = |(event, (action, size))| Event { event, action, address: 4096, size, stream: 0, origin };
    capture.events = (1..).zip(changes).map(event).collect();
    capture.process.events = 4;
    let peak = Moment { event: 1, millis: 0, levels: vec![Level { origin, bytes: 1000, blocks: 1 }] };
    capture.devices.push(Device { peak, peak_live_bytes: 1001, ..Device::default() });
    let data = data_of(&page_of(capture));
    assert_eq!(
        (&moment(&data, "peak")["event"], sum(&moment(&data, "peak")["levels"], 1)),
        (&json!(3), 1001)
    );
}
