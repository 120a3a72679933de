//! Figures as SVG, each in its [`Shape`].

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figure::{Figure, Series, Shape, number};

const WIDTH: u32 = 860;
const ROW_HEIGHT: u32 = 17;
const LEGEND_HEIGHT: u32 = 56;
/// Okabe and Ito's, which most readers can tell apart, with grey for their yellow.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The value axis. It is logarithmic if the medians lie far apart.
struct Axis {
    is_logarithmic: bool,
    low: f64,
    high: f64,
}

impl Axis {
    fn new(figure: &Figure) -> Self {
        let extremes = |share| figure.series.iter().map(move |series| series.quantile(share));
        let (least, most) = (
            extremes(0.0).fold(f64::MAX, f64::min),
            extremes(0.95).fold(f64::MIN_POSITIVE, f64::max),
        );
        let is_logarithmic = least > 0.0
            && extremes(0.5).fold(0.0, f64::max) > 40.0 * extremes(0.5).fold(f64::MAX, f64::min);
        match is_logarithmic {
            true => Self {
                is_logarithmic,
                low: least.log10().floor(),
                high: (most.log10() + 0.4).ceil(),
            },
            false => Self { is_logarithmic, low: 0.0, high: most * 1.15 },
        }
    }

    fn place(&self, value: f64) -> f64 {
        if self.is_logarithmic { value.log10() } else { value }.clamp(self.low, self.high)
    }

    fn ticks(&self) -> usize {
        if self.is_logarithmic { (self.high - self.low) as usize + 1 } else { 8 }
    }

    fn label(&self, place: f64) -> String {
        let value = if self.is_logarithmic { 10f64.powf(place) } else { place };
        format!("{}", (value * 1e6).round() / 1e6)
    }
}

fn text(size: u32, horizontal: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", size)).pos(Pos::new(horizontal, VPos::Center))
}

pub(crate) fn draw(figure: &Figure) -> Result<String> {
    let has_lines = !matches!(figure.shape, Shape::Medians)
        || figure.rows().iter().all(|row| row.parse::<f64>().is_ok());
    let slots = (figure.series.len() + figure.rows().len()) as u32;
    let (mut svg, height) = (String::new(), if has_lines { 380 } else { slots * ROW_HEIGHT + 50 });
    {
        let root =
            SVGBackend::with_string(&mut svg, (WIDTH, height + LEGEND_HEIGHT)).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw_text(&figure.title, &text(20, HPos::Left), (10, 16))?;
        let mut x = 16;
        // A distribution has its legend beside the curves.
        let columns =
            figure.columns().into_iter().filter(|_| !matches!(figure.shape, Shape::Distribution));
        for (column, colour) in columns.zip(COLOURS.iter().cycle()) {
            root.draw(&Circle::new((x, 42), 5, colour.filled()))?;
            root.draw_text(column, &text(15, HPos::Left), (x + 10, 42))?;
            x += 34 + 7 * column.len() as i32;
        }
        let area = root.split_vertically(LEGEND_HEIGHT).1;
        match figure.shape {
            Shape::Medians if has_lines => draw_lines(&area, figure)?,
            Shape::Medians => draw_rows(&root, &area, figure, slots.into())?,
            Shape::Distribution => draw_distribution(&root, &area, figure)?,
            Shape::Timeline { seconds } => draw_timeline(&root, &area, figure, seconds)?,
        }
        root.present()?;
    }
    Ok(svg)
}

fn colour_of(figure: &Figure, series: &Series) -> RGBColor {
    COLOURS[figure.columns().iter().position(|&column| column == series.column).unwrap_or(0)
        % COLOURS.len()]
}

fn draw_rows(root: &Area<'_>, area: &Area<'_>, figure: &Figure, slots: f64) -> Result<()> {
    let axis = Axis::new(figure);
    let mut builder = ChartBuilder::on(area);
    builder.margin_left(220).margin_right(80).x_label_area_size(44);
    let mut chart = builder.build_cartesian_2d(axis.low..axis.high, slots..0.0)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).x_labels(axis.ticks()).label_style(("sans-serif", 14));
    mesh.x_label_formatter(&|&place| axis.label(place)).x_desc(&figure.unit).draw()?;

    let mut y = 0.0;
    for row in figure.rows() {
        let cells: Vec<&Series> =
            figure.columns().into_iter().filter_map(|column| figure.cell(row, column)).collect();
        let (left, middle) = chart.backend_coord(&(axis.low, y + (cells.len() + 1) as f64 / 2.0));
        root.draw_text(row, &text(15, HPos::Right), (left - 8, middle))?;
        for series in cells {
            y += 1.0;
            let (colour, median) = (colour_of(figure, series), axis.place(series.median()));
            // A bar's length means nothing on a logarithmic axis.
            let start = if axis.is_logarithmic { median } else { axis.low };
            chart.draw_series([Rectangle::new(
                [(start, y - 0.42), (median, y + 0.42)],
                colour.mix(0.3).filled(),
            )])?;
            let step = series.samples.len().div_ceil(100);
            chart.draw_series(series.samples.iter().step_by(step).map(|&sample| {
                Circle::new((axis.place(sample), y), 2, colour.mix(0.45).filled())
            }))?;
            chart.draw_series([Circle::new((median, y), 4, colour.filled())])?;
            let (right, middle) = chart.backend_coord(&(axis.high, y));
            root.draw_text(&number(series.median()), &text(14, HPos::Left), (right + 14, middle))?;
        }
        y += 1.0;
    }
    Ok(())
}

fn draw_lines(area: &Area<'_>, figure: &Figure) -> Result<()> {
    let (axis, x_of) =
        (Axis::new(figure), |series: &Series| series.row.parse::<f64>().unwrap_or_default());
    let mut builder = ChartBuilder::on(area);
    builder.margin(10).margin_right(30).x_label_area_size(30).y_label_area_size(80);
    let mut chart = builder.build_cartesian_2d(
        0.0..figure.series.iter().map(x_of).fold(1.0, f64::max),
        axis.low..axis.high,
    )?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .y_labels(axis.ticks())
        .label_style(("sans-serif", 14))
        .x_label_formatter(&|x| format!("{x}"));
    mesh.y_label_formatter(&|&place| axis.label(place)).y_desc(&figure.unit).draw()?;
    for (column, colour) in figure.columns().into_iter().zip(COLOURS.iter().cycle()) {
        let line = figure.series.iter().filter(|series| series.column == column);
        let points = line.map(|series| (x_of(series), axis.place(series.median())));
        chart.draw_series(LineSeries::new(points.clone(), colour.stroke_width(2)))?;
        chart.draw_series(points.map(|point| Circle::new(point, 3, colour.filled())))?;
    }
    Ok(())
}

/// On a logarithmic axis, which has room for the tails.
fn draw_distribution(root: &Area<'_>, area: &Area<'_>, figure: &Figure) -> Result<()> {
    let samples = || figure.series.iter().flat_map(|series| &series.samples).copied();
    let least = samples().filter(|&sample| sample > 0.0).fold(f64::MAX, f64::min);
    let most = samples().fold(least, f64::max);
    let mut builder = ChartBuilder::on(area);
    builder.margin(10).margin_right(210).x_label_area_size(44).y_label_area_size(60);
    let mut chart =
        builder.build_cartesian_2d((least / 1.5..most * 1.5).log_scale(), 0.0..100.0)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .label_style(("sans-serif", 14))
        .x_desc(&figure.unit)
        .y_desc("% of the samples");
    let label = |value: &f64| format!("{}", (value * 1e6).round() / 1e6);
    // The other labels would overlap.
    let some_labels = |value: &f64| {
        let text = label(value);
        if ["1", "2", "5"].contains(&text.trim_matches(['0', '.'])) { text } else { String::new() }
    };
    mesh.x_labels(60).x_label_formatter(&some_labels).y_label_formatter(&label).draw()?;
    let (left, top) = chart.backend_coord(&(most * 1.5, 100.0));
    for ((series, colour), line) in figure.series.iter().zip(COLOURS.iter().cycle()).zip(0..) {
        let mut sorted = series.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let percent = |count: usize| 100.0 * count as f64 / sorted.len() as f64;
        let step = |(below, sample): (usize, &f64)| {
            [below, below + 1].map(|count| (sample.max(least), percent(count)))
        };
        chart.draw_series(LineSeries::new(
            sorted.iter().enumerate().flat_map(step),
            colour.stroke_width(2),
        ))?;
        let (name, y) =
            (format!("{}: {}", series.row, number(series.median())), top + 8 + 22 * line);
        root.draw(&Circle::new((left + 20, y), 5, colour.filled()))?;
        root.draw_text(&name, &text(15, HPos::Left), (left + 30, y))?;
    }
    Ok(())
}

fn draw_timeline(root: &Area<'_>, area: &Area<'_>, figure: &Figure, seconds: f64) -> Result<()> {
    let phases_of = |column| figure.series.iter().filter(move |series| series.column == column);
    let duration = |phase: &Series| phase.samples.len() as f64 * seconds;
    let (columns, peaks) =
        (figure.columns(), figure.series.iter().map(|series| series.quantile(1.0)));
    let top = 1.2 * peaks.fold(f64::MIN_POSITIVE, f64::max);
    let mut builder = ChartBuilder::on(area);
    builder.margin(10).margin_right(30).x_label_area_size(44).y_label_area_size(60);
    let end: f64 = phases_of(columns[0]).map(duration).sum();
    let mut chart = builder.build_cartesian_2d(0.0..end, 0.0..top)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().max_light_lines(0).y_labels(8).label_style(("sans-serif", 14));
    mesh.x_desc("s").y_desc(&figure.unit).draw()?;
    let mut start = 0.0;
    // The names take turns at two heights, since a phase may be narrower than its name.
    for (phase, lower) in phases_of(columns[0]).zip([8, 24].into_iter().cycle()) {
        chart.draw_series(LineSeries::new([(start, 0.0), (start, top)], BLACK.mix(0.4)))?;
        let (x, y) = chart.backend_coord(&(start, top));
        root.draw_text(&phase.row, &text(14, HPos::Left), (x + 5, y + lower))?;
        start += duration(phase);
    }
    for (column, colour) in columns.into_iter().zip(COLOURS.iter().cycle()) {
        let samples = phases_of(column).flat_map(|phase| &phase.samples).zip(0..);
        let step = |(&sample, index): (&f64, u32)| {
            [index, index + 1].map(|at| (f64::from(at) * seconds, sample))
        };
        chart.draw_series(LineSeries::new(samples.flat_map(step), colour.stroke_width(2)))?;
    }
    Ok(())
}
