//! The README's plot: how fast Huygens is beside each peer.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::report::number;
use crate::rounds::Comparison;

/// Each heading, and the starts of the names of its rows.
const GROUPS: [(&str, &[&str]); 4] = [
    ("Beside libfabric's shm provider", &["shm/", "pingpong/"]),
    ("Beside UCX's posix transport", &["ucx/"]),
    ("Beside a bare two-copy ring", &["ring/"]),
    ("Beside libfabric's tcp provider", &["tcp/"]),
];

const WIDTH: i32 = 800;
const MARGIN: i32 = 20;
const LINE: i32 = 22;
/// Where the rows start, and the room under them.
const TOP: i32 = 92;
const BOTTOM: i32 = 44;
/// Where the two are equally fast, and how far from there one is twice as fast.
const LEVEL: i32 = 420;
const DOUBLING: f64 = 80.0;
/// The axis ends at so many doublings each way. A longer bar is cut off, and marked.
const DOUBLINGS: i32 = 2;

// The plot brings its own paper, so that it reads alike on light and dark pages.
const PAPER: RGBColor = WHITE;
const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const FAINT_INK: RGBColor = RGBColor(0x59, 0x63, 0x6e);
const GRID: RGBColor = RGBColor(0xd1, 0xd9, 0xe0);
const FASTER: RGBColor = RGBColor(0x4c, 0x9b, 0xe8);
const SLOWER: RGBColor = RGBColor(0xf0, 0xa0, 0x4b);

struct Sheet<'a>(DrawingArea<SVGBackend<'a>, Shift>);

pub(crate) fn draw(comparisons: &[Comparison<'_>], rounds: usize, path: &Path) -> Result<()> {
    let rows_of = |starts: &[&str]| -> Vec<_> {
        comparisons.iter().filter(|it| starts.iter().any(|s| it.row.name.starts_with(s))).collect()
    };
    let mut groups = GROUPS.map(|(heading, starts)| (heading, rows_of(starts))).to_vec();
    groups.retain(|(_, rows)| !rows.is_empty());
    ensure!(!groups.is_empty(), "only rows with a peer are plotted; widen the filter");
    let lines: usize = groups.iter().map(|(_, rows)| rows.len() + 1).sum();
    let end = TOP + LINE * i32::try_from(lines)?;

    let mut svg = String::new();
    {
        let size = (WIDTH.cast_unsigned(), (end + BOTTOM).cast_unsigned());
        let sheet = Sheet(SVGBackend::with_string(&mut svg, size).into_drawing_area());
        sheet.frame(rounds, end)?;
        let mut height = TOP + LINE / 2;
        for (heading, rows) in groups {
            sheet.write(heading, (MARGIN, height), HPos::Left, &font(16, FontStyle::Bold, INK))?;
            for row in rows {
                height += LINE;
                sheet.bar(row, height)?;
            }
            height += LINE;
        }
        sheet.0.present()?;
    }
    fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}

impl Sheet<'_> {
    /// The title, and the axis for rows that end at the height `end`.
    fn frame(&self, rounds: usize, end: i32) -> Result<()> {
        self.0.fill(&PAPER)?;
        let title = "Huygens' simulated NIC beside transports that model no hardware";
        self.write(title, (MARGIN, 26), HPos::Left, &font(21, FontStyle::Bold, INK))?;
        let faint = font(15, FontStyle::Normal, FAINT_INK);
        let method = format!(
            "Two processes on one host. Median of {rounds} interleaved pairs, with its 95% confidence interval."
        );
        self.write(&method, (MARGIN, 50), HPos::Left, &faint)?;
        self.write("Huygens is slower", (LEVEL - 10, TOP - 10), HPos::Right, &faint)?;
        self.write("Huygens is faster", (LEVEL + 10, TOP - 10), HPos::Left, &faint)?;
        self.write("Huygens : peer", (WIDTH - MARGIN, TOP - 10), HPos::Right, &faint)?;
        for doublings in -DOUBLINGS..=DOUBLINGS {
            let speed = 2_f64.powi(doublings);
            let (across, colour) = (across(speed), if doublings == 0 { INK } else { GRID });
            self.0.draw(&PathElement::new([(across, TOP), (across, end + 4)], colour))?;
            self.write(&format!("{speed}×"), (across, end + 14), HPos::Center, &faint)?;
        }
        self.write("Huygens' speed, over the peer's", (LEVEL, end + 31), HPos::Center, &faint)
    }

    fn bar(&self, comparison: &Comparison<'_>, height: i32) -> Result<()> {
        let Comparison { row, subject, reference, ratios, .. } = comparison;
        let unit = row.subject.unit();
        let speed_of = |ratio: f64| if unit.is_time() { 1.0 / ratio } else { ratio };
        let speed = speed_of(ratios.median());
        let colour = if speed >= 1.0 { FASTER } else { SLOWER };
        let corners =
            [(LEVEL.min(across(speed)), height - 7), (LEVEL.max(across(speed)), height + 7)];
        self.0.draw(&Rectangle::new(corners, colour.filled()))?;
        if let Some(ends) = ratios.interval() {
            self.0.draw(&PathElement::new(ends.map(|it| (across(speed_of(it)), height)), INK))?;
        }
        let plain = font(15, FontStyle::Normal, INK);
        if speed.log2().abs() > f64::from(DOUBLINGS) {
            let (mark, side) = if speed > 1.0 { ("»", HPos::Right) } else { ("«", HPos::Left) };
            self.write(mark, (across(speed), height), side, &plain)?;
        }
        self.write(&row.title, (MARGIN + 12, height), HPos::Left, &plain)?;
        let bold = font(15, FontStyle::Bold, INK);
        let beyond_the_axis = across(f64::MAX) + 56;
        self.write(&format!("{}×", number(speed)), (beyond_the_axis, height), HPos::Right, &bold)?;
        let figures =
            format!("{} : {} {unit}", number(subject.median()), number(reference.median()));
        self.write(&figures, (WIDTH - MARGIN, height), HPos::Right, &plain)
    }

    fn write(&self, text: &str, at: (i32, i32), side: HPos, style: &TextStyle<'_>) -> Result<()> {
        Ok(self.0.draw_text(text, &style.pos(Pos::new(side, VPos::Center)), at)?)
    }
}

fn font(size: u32, style: FontStyle, colour: RGBColor) -> TextStyle<'static> {
    ("sans-serif", size, style).into_font().color(&colour)
}

/// Where the axis has `speed`.
fn across(speed: f64) -> i32 {
    let limit = f64::from(DOUBLINGS);
    LEVEL + (speed.log2().clamp(-limit, limit) * DOUBLING).round() as i32
}
