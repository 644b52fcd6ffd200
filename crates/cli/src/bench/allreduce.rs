//! `bench allreduce`: in the switch against in software, on the seeded cluster's virtual clock.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use huygens::{Domain, JoinOptions, Members, Offloading, Reduction};
use huygens_sim_testkit::{Cluster, Machine, Node};
use plotters::prelude::*;
use serde_json::json;

use crate::input::bad_input;
use crate::{Common, output};

const DEFAULT_NODES: usize = 64;
const MAX_NODES: usize = 4096;
const ELEMENT_BYTES: usize = size_of::<u64>();
/// The first rounds find the members out of step, and the tree not armed.
const WARM_UP_ROUNDS: usize = 2;
/// Virtual times vary little, and each round of 1024 nodes in software is 10,240 messages.
const ROUNDS: usize = 3;
const SEED: u64 = 1;

/// The median time of an allreduce in a group of some size, in virtual microseconds.
#[derive(Clone, Copy, Debug)]
struct Point {
    nodes: usize,
    offloaded: f64,
    software: f64,
}

pub(super) fn run(
    common: &Common,
    size: Option<usize>,
    nodes: Option<usize>,
    plot: Option<&Path>,
) -> anyhow::Result<()> {
    let (bytes, nodes) = (size.unwrap_or(ELEMENT_BYTES), nodes.unwrap_or(DEFAULT_NODES));
    let most = JoinOptions::MAX_SWITCH_BYTES;
    if !(1..=most).contains(&bytes) || !bytes.is_multiple_of(ELEMENT_BYTES) {
        return Err(bad_input!("--size must be a multiple of 8 up to {most}, not {bytes}").into());
    }
    if !(2..=MAX_NODES).contains(&nodes) {
        return Err(bad_input!("--nodes must be from 2 to {MAX_NODES}, not {nodes}").into());
    }
    if let Some(path) = plot {
        // A path that is no good is found out before the wait. What the file holds stays for now.
        let opened = std::fs::File::options().append(true).create(true).open(path);
        opened.map_err(|error| bad_input!("cannot write {}: {error}", path.display()))?;
    }
    let points = measure(nodes, bytes / ELEMENT_BYTES)?;
    if let Some(path) = plot {
        let written = std::fs::write(path, draw(&points, bytes)?);
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let largest = points[points.len() - 1];
    let as_json = |it: &Point| json!({ "nodes": it.nodes, "offloaded": it.offloaded, "software": it.software });
    output::result(
        common,
        || {
            json!({
                "name": "allreduce", "size": bytes, "nodes": nodes, "median": largest.offloaded,
                "software_median": largest.software, "unit": "us", "clock": "virtual",
                "samples": ROUNDS, "points": points.iter().map(as_json).collect::<Vec<_>>(),
            })
        },
        || {
            let title =
                format!("allreduce, {bytes} bytes: us of virtual time (median of {ROUNDS})");
            let row =
                |it: &Point| format!("{:>6} {:>10.2} {:>9.2}", it.nodes, it.offloaded, it.software);
            [title, " nodes  offloaded  software".into()].into_iter().chain(points.iter().map(row))
        },
    )
}

/// Groups of 2, 4, 8 and so on, and last of all the nodes.
fn measure(count: usize, elements: usize) -> anyhow::Result<Vec<Point>> {
    let mut cluster = Cluster::new(SEED);
    let machine = Machine::default().posting_delay(Duration::ZERO);
    let nodes: Result<Vec<_>, _> = (0..count).map(|_| cluster.start(&machine)).collect();
    let nodes = nodes.map_err(|error| anyhow!("cannot start {count} nodes: {error}"))?;
    let sizes = (1..count.next_power_of_two().ilog2()).map(|power| 1 << power).chain([count]);
    let point = |size: usize| {
        let [offloaded, software] = time_group(&nodes[..size], elements)?;
        Ok(Point { nodes: size, offloaded, software })
    };
    sizes.map(point).collect()
}

/// A round lasts from when the last member has finished the one before until the last finishes it.
fn time_group(nodes: &[Node], elements: usize) -> anyhow::Result<[f64; 2]> {
    let members = Members::new(nodes.iter().map(|node| Domain::address(node)))?;
    let tasks = nodes
        .iter()
        .map(|node| {
            let members = members.clone();
            node.spawn(move |node| take_part(&node, &members, elements))
        })
        .collect::<Vec<_>>();
    let mut ends = [[Duration::ZERO; WARM_UP_ROUNDS + ROUNDS]; 2];
    for task in tasks {
        let own = task.join().context("a node has stopped")??;
        for (last, own) in ends.as_flattened_mut().iter_mut().zip(own) {
            *last = own.max(*last);
        }
    }
    Ok(ends.map(|ends| {
        let mut rounds = ends[WARM_UP_ROUNDS - 1..]
            .windows(2)
            .map(|it| it[1].saturating_sub(it[0]))
            .collect::<Vec<_>>();
        rounds.sort_unstable();
        rounds[ROUNDS / 2].as_secs_f64() * 1e6
    }))
}

/// One member's program. Gives the time at which it finished each round, offloaded ones first.
fn take_part(node: &Node, members: &Members, elements: usize) -> anyhow::Result<Vec<Duration>> {
    // With no more buffer than one round needs, the first round arms all of it.
    let options = JoinOptions::default().switch_bytes(elements * ELEMENT_BYTES);
    let join = |offloading| node.join(members, options.offloading(offloading));
    let mut groups = [join(Offloading::Required)?, join(Offloading::Never)?];
    let (size, mut ends) = (members.addresses().len() as u64, Vec::new());
    for group in &mut groups {
        for round in 0..(WARM_UP_ROUNDS + ROUNDS) as u64 {
            let (rank, offsets) = (group.rank().0 as u64, round..round + elements as u64);
            let mut values = offsets.clone().map(|offset| rank + offset).collect::<Vec<_>>();
            group.allreduce(&mut values, Reduction::Sum)?;
            let sums = offsets.map(|offset| size * (size - 1) / 2 + size * offset);
            ensure!(sums.eq(values), "rank {rank} of {size} got a wrong sum");
            ends.push(node.elapsed());
        }
    }
    Ok(ends)
}

fn draw(points: &[Point], bytes: usize) -> anyhow::Result<String> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (720, 440)).into_drawing_area();
    area.fill(&WHITE)?;
    let most_nodes = points.iter().map(|it| it.nodes).max().unwrap_or(0).next_power_of_two().max(4);
    let slowest = points.iter().map(|it| it.software.max(it.offloaded)).fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&area)
        .caption(format!("Allreduce of {bytes} bytes on the simulated fabric"), ("sans-serif", 22))
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d((2..most_nodes).log_scale().base(2.0), 0.0..slowest * 1.15)?;
    let (x, y) = ("nodes", "virtual time (µs)");
    let mut mesh = chart.configure_mesh();
    mesh.x_labels(13)
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_desc(x)
        .y_desc(y)
        .draw()?;
    let software: fn(&Point) -> _ = |it| (it.nodes, it.software);
    for (name, colour, place) in [
        ("in software", RGBColor(0xd5, 0x5e, 0x00), software),
        ("offloaded to the switch", RGBColor(0x00, 0x72, 0xb2), |it| (it.nodes, it.offloaded)),
    ] {
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points.iter().map(place), style).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 15));
    legend.background_style(WHITE).border_style(BLACK).draw()?;
    area.present()?;
    drop((chart, area));
    Ok(svg)
}
