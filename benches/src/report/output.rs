//! The report as JSON, as an HTML page with its plots, and as Markdown.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::figure::{Figure, Report, Series, Shape, number};
use crate::{plot, targets};

const STYLE: &str = "body{font:16px/1.5 sans-serif;max-width:880px;margin:2em auto;padding:0 1em}svg{max-width:100%;height:auto;margin-top:2em}\
                     table{border-collapse:collapse}td,th{padding:2px 12px;border-bottom:1px solid #ddd;text-align:left}";

/// The first row has the headings.
type Table = Vec<Vec<String>>;

fn table_of(figure: &Figure) -> Table {
    let numbers = |series: &Series| match (figure.shape, series.samples.len()) {
        (Shape::Timeline { .. }, _) => {
            format!("mean {}, peak {}", number(series.mean()), number(series.quantile(1.0)))
        }
        (_, 1) => number(series.median()),
        _ => format!(
            "{} ({} to {})",
            number(series.median()),
            number(series.quantile(0.1)),
            number(series.quantile(0.9))
        ),
    };
    let cell = |series: &Series| match &series.note {
        Some(note) => format!("{}, {note}", numbers(series)),
        None => numbers(series),
    };
    let line = |first: &str, rest: Vec<String>| [vec![first.to_owned()], rest].concat();
    let columns = figure.columns();
    let rows = figure.rows().into_iter().map(|row| {
        line(
            row,
            columns
                .iter()
                .map(|column| figure.cell(row, column).map(cell).unwrap_or_default())
                .collect(),
        )
    });
    [line(&figure.unit, columns.iter().map(ToString::to_string).collect())]
        .into_iter()
        .chain(rows)
        .collect()
}

fn table_of_targets(report: &Report) -> Option<Table> {
    let rows = targets::evaluate(report);
    let headings = ["Figure", "Result", "Target", ""].map(String::from);
    (!rows.is_empty()).then(|| [headings].into_iter().chain(rows).map(Vec::from).collect())
}

fn preface(report: &Report) -> Vec<String> {
    let mode = if report.is_quick { "A quick run, with few samples" } else { "A full run" };
    let opening = format!(
        "{mode}, on {}. Each cell is a median, with the 10th and 90th percentiles. Columns with a year are the papers' own numbers.",
        report.machine
    );
    [opening]
        .into_iter()
        .chain(report.left_out.iter().map(|what| format!("Left out: {what}.")))
        .collect()
}

fn markdown(table: Table) -> String {
    let mut lines: Vec<String> =
        table.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    lines.insert(1, format!("|{}\n", "---|".repeat(table[0].len())));
    lines.concat()
}

pub(crate) fn figures(report: &Report) -> String {
    let one = |figure: &Figure| format!("{}\n\n{}\n", figure.title, markdown(table_of(figure)));
    report.figures.iter().map(one).collect()
}

/// The targets, and what was left out.
pub(crate) fn summary(report: &Report) -> String {
    let targets = table_of_targets(report).map(|table| markdown(table) + "\n");
    targets.unwrap_or_default() + &preface(report).join("\n")
}

pub(crate) fn save(report: &Report, folder: &Path) -> Result<()> {
    Ok(fs::write(folder.join("report.json"), serde_json::to_string(report)?)?)
}

pub(crate) fn write(report: &Report, folder: &Path) -> Result<()> {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('`', "");
    let table = |table: Table| {
        let row = |(index, row): (usize, &Vec<String>)| {
            let tag = if index == 0 { "th" } else { "td" };
            format!(
                "<tr>{}</tr>\n",
                row.iter()
                    .map(|cell| format!("<{tag}>{}</{tag}>", escape(cell)))
                    .collect::<String>()
            )
        };
        format!("<table>{}</table>\n", table.iter().enumerate().map(row).collect::<String>())
    };
    let mut page = format!(
        "<!doctype html>\n<meta charset=utf-8>\n<title>HIP measurements</title>\n<style>{STYLE}</style>\n<h1>HIP measurements</h1>\n"
    );
    page.extend(preface(report).iter().map(|line| format!("<p>{}</p>\n", escape(line))));
    page.extend(table_of_targets(report).map(table));
    for figure in &report.figures {
        let svg = plot::draw(figure)?;
        fs::write(folder.join(format!("{}.svg", figure.id)), &svg)?;
        page += &format!(
            "{svg}<p>{}</p>\n<details><summary>Numbers</summary>{}</details>\n",
            escape(&figure.method),
            table(table_of(figure))
        );
    }
    save(report, folder)?;
    Ok(fs::write(folder.join("report.html"), page)?)
}
