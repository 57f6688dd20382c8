//! What `top` draws. Users' text goes through `harmless` on its way to the terminal.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, TableState, Wrap};
use vramtrace_analysis::words::{counted, size};
use vramtrace_analysis::{DeviceReport, Finding, Now, ProcessReport, Site, StepKind, Verdict};
use vramtrace_capture::{self as capture, Ending, total};
use vramtrace_report::text::{failure, findings, harmless};

use super::watch::View;
use crate::failure::Result;

const TREND_WIDTH: usize = 10;
const MAX_DEVICES: usize = 8;

#[derive(Clone, Copy)]
enum Order {
    Verdict,
    Size,
    Growth,
}

impl Order {
    fn name(self) -> &'static str {
        match self {
            Self::Verdict => "verdict",
            Self::Size => "size",
            Self::Growth => "growth",
        }
    }
}

pub struct Screen {
    view: View,
    colour: bool,
    order: Order,
    /// The user has switched the view from now to the last step.
    is_at_last_step: bool,
    table: TableState,
    message: Option<String>,
}

impl Screen {
    pub fn new(view: View, colour: bool) -> Self {
        let table = TableState::new().with_selected(0);
        Self { view, colour, order: Order::Verdict, is_at_last_step: false, table, message: None }
    }

    pub fn update(&mut self, view: Result<View>) {
        self.message = view.map(|view| self.view = view).err().map(|failure| failure.message);
    }

    pub fn say(&mut self, message: &str) {
        self.message = Some(message.to_owned());
    }

    pub fn move_by(&mut self, rows: isize) {
        let last = self.findings().len().saturating_sub(1);
        self.table.select(Some(self.table.selected().unwrap_or(0).saturating_add_signed(rows).min(last)));
    }

    pub fn other_moment(&mut self) {
        self.is_at_last_step = !self.is_at_last_step;
    }

    /// `None` if the last step is shown.
    fn now(&self) -> Option<&Now> {
        self.view.process.now.as_ref().filter(|_| !self.is_at_last_step)
    }

    fn findings(&self) -> &[Finding] {
        self.now().map_or(&self.view.process.findings, |now| &now.findings)
    }

    pub fn next_order(&mut self) {
        self.order = match self.order {
            Order::Verdict => Order::Size,
            Order::Size => Order::Growth,
            Order::Growth => Order::Verdict,
        };
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        // The findings may be fewer than when the row was chosen.
        self.move_by(0);
        let process = &self.view.process;
        let mut findings: Vec<_> = self.findings().iter().collect();
        match self.order {
            Order::Verdict => {}
            Order::Size => findings.sort_by_key(|finding| Reverse(finding.bytes)),
            Order::Growth => findings.sort_by_key(|finding| Reverse(finding.bytes_per_step)),
        }
        let mut head = vec![self.title()];
        head.extend(process.devices.iter().take(MAX_DEVICES).map(|device| self.device_line(device)));
        head.extend(self.now().into_iter().flat_map(|now| self.beside_now(now)));
        if let Some(shortage) = process.out_of_memory.last() {
            let text = format!("out of memory at {}: {}", place(&shortage.site), harmless(&shortage.cause));
            head.push(Line::styled(text, self.ink(Color::Red)));
        }
        if let Some(how) = failure(process) {
            head.push(Line::styled(format!("the program {how}"), self.ink(Color::Yellow)));
        }
        let detail_height = match frame.area().height {
            ..16 => 0,
            height => (height * 2 / 5).clamp(7, 14),
        };
        let heights = [head.len() as u16 + 1, detail_height, 1].map(Constraint::Length);
        let [top, middle, bottom, foot] =
            Layout::vertical([heights[0], Constraint::Fill(1), heights[1], heights[2]]).areas(frame.area());

        frame.render_widget(Paragraph::new(head), top);
        frame.render_widget(self.footer(), foot);
        if let Some(finding) = self.table.selected().and_then(|row| findings.get(row)) {
            frame.render_widget(detail(finding), bottom);
        }
        let table = self.table_of(&findings);
        frame.render_stateful_widget(table, middle, &mut self.table);
    }

    fn ink(&self, colour: Color) -> Style {
        if self.colour { Style::new().fg(colour) } else { Style::new() }
    }

    fn title(&self) -> Line<'static> {
        let process = &self.view.process;
        let mut parts = vec![format!("pid {}", process.pid)];
        parts.extend(process.rank.map(|rank| format!("rank {rank}")));
        parts.extend(
            (self.view.count > 1).then(|| format!("{} of {}", self.view.position + 1, self.view.count)),
        );
        parts.push(if process.ending == Ending::Running { "running" } else { "ended" }.to_owned());
        let steps = process.steps.as_ref().filter(|steps| steps.kind != StepKind::Events);
        parts.extend(steps.map(|steps| counted(steps.count, "step")));
        parts.extend(process.simulated.then(|| "simulated GPU".to_owned()));
        let command: Vec<_> = process.command.iter().map(|word| file_name(word)).collect();
        Line::from(vec![command.join(" ").bold(), "  ".into(), parts.join(", ").into()])
    }

    fn moment(&self) -> String {
        match (self.now(), self.view.process.ending) {
            (None, _) => last_step(&self.view.process),
            (Some(now), _) if now.is_at_end => "after the last line".to_owned(),
            (Some(_), Ending::Running) => "now".to_owned(),
            (Some(_), _) => "when it ended".to_owned(),
        }
    }

    fn device_line(&self, device: &DeviceReport) -> Line<'static> {
        let now = self.now().and_then(|now| now.devices.iter().find(|it| it.index == device.index));
        let bytes =
            now.map_or([device.live_bytes, device.reserved_bytes], |it| [it.live_bytes, it.reserved_bytes]);
        let ([live, reserved], peak) = (bytes.map(size), size(device.peak_live_bytes));
        let total = device.total_bytes.map(|bytes| format!(" of {}", size(bytes))).unwrap_or_default();
        let (index, moment) = (device.index, self.moment());
        format!("cuda:{index} {moment}: {live} live, {reserved} reserved{total}; peak {peak} live").into()
    }

    /// The summary of `now`, and a line for the last step's alarms that `now` lacks. A leak in a local
    /// variable is gone when the program ends, and `now` does not cover the host's heap.
    fn beside_now(&self, now: &Now) -> impl Iterator<Item = Line<'static>> {
        let process = &self.view.process;
        let is_missing = |it: &&Finding| {
            (it.verdict.is_alarm() || it.verdict == Verdict::Fragmentation)
                && !now.findings.iter().any(|now| is_alike(now, it))
        };
        let missing: Vec<_> = process.findings.iter().filter(is_missing).collect();
        let missing = missing.first().map(|worst| {
            let (bytes, site) = (size(total(missing.iter().map(|it| it.bytes))), worst.sites.first());
            let from = site.map(|site| format!(" from {}", place(site))).unwrap_or_default();
            let more = if missing.len() > 1 { " and others" } else { "" };
            let text =
                format!("{}: {}{from}{more}, {bytes} (m shows it)", last_step(process), verdict(worst));
            Line::styled(text, self.ink(Color::Red))
        });
        let summary = now.summary.as_ref().map(|text| Line::styled(harmless(text), self.ink(Color::Yellow)));
        summary.into_iter().chain(missing)
    }

    fn table_of(&self, findings: &[&Finding]) -> Table<'static> {
        let number = |text: String| Cell::from(Line::from(text).right_aligned());
        let rows = findings.iter().map(|finding| {
            let colour = match finding.verdict {
                verdict if verdict.is_alarm() => Color::Red,
                Verdict::Fragmentation => Color::Yellow,
                _ if finding.is_idle => Color::Yellow,
                _ => Color::Reset,
            };
            Row::new([
                Cell::from(verdict(finding)).style(self.ink(colour)),
                finding.device.map_or("host".to_owned(), |device| format!("cuda:{device}")).into(),
                number(if is_live(finding) {
                    size(finding.bytes)
                } else {
                    format!("({})", size(finding.bytes))
                }),
                number(per_step(finding).map(|bytes| format!("+{}", size(bytes))).unwrap_or_default()),
                Cell::from(trend(history(&self.view.process, finding))).style(self.ink(colour)),
                finding.sites.first().map(place).unwrap_or_default().into(),
                harmless(finding.holder.as_ref().or(finding.what.as_ref()).map_or("", String::as_str)).into(),
            ])
        });
        let titles = ["VERDICT", "MEMORY", "       SIZE", "    A STEP", "TREND", "ALLOCATED AT", "HELD BY"];
        let widths = [8, 7, 11, 10, TREND_WIDTH as u16].map(Constraint::Length);
        Table::new(rows, widths.into_iter().chain([Constraint::Fill(2), Constraint::Fill(3)]))
            .header(Row::new(titles).bold())
            .row_highlight_style(Style::new().reversed())
    }

    fn footer(&self) -> Line<'static> {
        match &self.message {
            Some(message) => Line::styled(harmless(message), self.ink(Color::Yellow)),
            None => {
                let (order, moment) = (self.order.name(), self.moment());
                format!("q quit  ↑↓ finding  Tab process  s order: {order}  h holders  m moment: {moment}")
                    .dim()
                    .into()
            }
        }
    }
}

fn last_step(process: &ProcessReport) -> String {
    process
        .step_of_findings()
        .map_or_else(|| "at the last look".to_owned(), |step| format!("after step {step}"))
}

fn verdict(finding: &Finding) -> String {
    match finding.verdict {
        Verdict::Fragmentation => "PINNED".to_owned(),
        Verdict::Steady if finding.is_idle => "IDLE".to_owned(),
        verdict => verdict.name().to_uppercase(),
    }
}

/// Whether a finding is part of the live bytes that the screen shows. The sizes of the others are in
/// brackets.
fn is_live(finding: &Finding) -> bool {
    !finding.is_apart && finding.verdict != Verdict::Fragmentation
}

/// A run with no loop has no steps, so only the details give its rate.
fn per_step(finding: &Finding) -> Option<u64> {
    finding
        .bytes_per_step
        .filter(|_| finding.growing.as_ref().is_none_or(|steps| steps.kind != StepKind::Events))
}

/// What the columns cannot say of a finding's size and growth.
fn remarks(finding: &Finding) -> Vec<String> {
    let pace = findings::pace(finding).filter(|_| finding.rise.is_some() || per_step(finding).is_none());
    let apart =
        if finding.origins.is_empty() { "not in live blocks" } else { "at its largest, not at this moment" };
    let remarks = [
        (!is_live(finding)).then(|| apart.to_owned()),
        finding.share_of_peak.map(|share| format!("{:.0}% of the peak", 100.0 * share)),
        pace.map(|pace| format!("grows {pace}")),
        finding.is_idle.then(|| "unread for most of the run".to_owned()),
    ];
    remarks.into_iter().flatten().collect()
}

/// Whether two findings of different moments are of the same memory.
fn is_alike(one: &Finding, other: &Finding) -> bool {
    let largest = one.origins.iter().max_by_key(|level| level.bytes).map(|level| level.origin);
    (one.verdict, one.device) == (other.verdict, other.device)
        && other.origins.iter().any(|level| Some(level.origin) == largest)
}

/// Only the last step's findings have a timeline.
fn history<'a>(process: &'a ProcessReport, finding: &'a Finding) -> &'a [u64] {
    let earlier = process.findings.iter().filter(|it| finding.timeline.is_empty() && is_alike(finding, it));
    &earlier.min_by_key(|it| it.holder != finding.holder).unwrap_or(finding).timeline
}

fn detail(finding: &Finding) -> Paragraph<'static> {
    let field = |name: &str, text: String| Line::from(vec![format!("{name:10}").dim(), Span::from(text)]);
    let mut lines = Vec::new();
    lines.extend(finding.holder.as_deref().map(|holder| field("held by", harmless(holder))));
    lines.extend(finding.also_held_by.iter().take(2).map(|holder| field("and by", harmless(holder))));
    if let Some(store) = &finding.stored_at {
        let (file, doubt) =
            (vramtrace_capture::file_name(&store.file), if store.certain { "" } else { "probably " });
        lines.push(field("stored", harmless(&format!("{doubt}{file}:{}  {}", store.line, store.source))));
    }
    for site in finding.sites.iter().take(2) {
        let source = harmless(site.source.as_deref().unwrap_or_default());
        lines.push(field("allocated", format!("{} at {}  {source}", size(site.bytes), place(site))));
    }
    let remarks = remarks(finding);
    if !remarks.is_empty() {
        lines.push(field("size", harmless(&format!("{}, {}", size(finding.bytes), remarks.join(", ")))));
    }
    lines.extend(findings::why(finding).map(|why| field("why", harmless(&why))));
    lines.extend((!finding.advice.is_empty()).then(|| field("advice", harmless(&finding.advice))));
    Paragraph::new(lines).wrap(Wrap { trim: false }).block(Block::new().borders(Borders::TOP))
}

fn place(site: &Site) -> String {
    match (&site.file, site.line, &site.function) {
        (Some(file), Some(line), _) => format!("{}:{line}", file_name(file)),
        (_, _, Some(function)) => harmless(function),
        _ => "unknown".to_owned(),
    }
}

fn file_name(path: &str) -> String {
    harmless(capture::file_name(path))
}

/// The whole run in a few bars, from zero to the highest level.
fn trend(levels: &[u64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let highest = levels.iter().copied().max().unwrap_or(0).max(1);
    let width = levels.len().min(TREND_WIDTH);
    let level = |column: usize| levels[(column + 1) * levels.len() / width - 1];
    (0..width).map(|column| BARS[(u128::from(level(column)) * 7 / u128::from(highest)) as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use vramtrace_analysis::{Rise, Steps};

    fn drawn(screen: &mut Screen, width: u16, height: u16) -> String {
        let mut terminal = ratatui::Terminal::new(ratatui::backend::TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        terminal.backend().buffer().content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn any_window_will_do_and_a_holder_cannot_steer_it() {
        let findings = vec![Finding { holder: Some("cache\x1b[2J".into()), ..Finding::default() }];
        let process = ProcessReport { findings, ..Default::default() };
        let mut screen = Screen::new(View { process, position: 0, count: 1 }, true);
        for (width, height) in [(0, 0), (1, 1), (9, 2), (80, 24)] {
            let shown = drawn(&mut screen, width, height);
            assert_eq!(shown.contains(r"cache\u{1b}[2J"), width == 80);
        }
    }

    #[test]
    fn each_verdict_shows_its_evidence() {
        let growing = Some(Steps { count: 40, ..Steps::default() });
        let pile = Finding { bytes: 8 << 20, bytes_per_step: Some(1 << 18), growing, ..Finding::default() };
        let leak = Finding {
            verdict: Verdict::Leak,
            rise: Some(Rise { bytes: 1 << 20, every_steps: 4, function: None }),
            reason: Some("it was never read again".into()),
            steps_until_full: Some(1234),
            ..pile.clone()
        };
        let gathered = Finding {
            verdict: Verdict::Gathered,
            share_of_peak: Some(0.5),
            is_apart: true,
            origins: vec![capture::Level::default()],
            ..pile
        };
        let findings = vec![leak, gathered, Finding { is_idle: true, ..Finding::default() }];
        let process = ProcessReport { findings, exit_status: Some(3), ..Default::default() };
        let mut screen = Screen::new(View { process, position: 0, count: 1 }, false);
        let expected = [
            [
                "failed with exit status 3",
                "1.00 MiB every 4 steps",
                "read again; the device is full in about 1,200",
            ],
            ["GATHERED", "(8.00 MiB)", "at its largest, not at this moment, 50% of the peak"],
            ["IDLE", "LEAK", "unread for most of the run"],
        ];
        for parts in expected {
            let shown = drawn(&mut screen, 80, 24);
            assert!(parts.iter().all(|part| shown.contains(part)), "{shown}");
            screen.move_by(1);
        }
    }

    #[test]
    fn a_trend_shows_the_whole_run() {
        assert_eq!(trend(&(1..=1000).collect::<Vec<_>>()), "▁▂▃▃▄▅▅▆▇█");
        assert_eq!([trend(&[]), trend(&[0, 0]), trend(&[u64::MAX; 3])], ["", "▁▁", "███"]);
    }
}
