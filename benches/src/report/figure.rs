//! What a run yields: figures of raw samples, ours beside the papers'.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) machine: String,
    pub(crate) is_quick: bool,
    pub(crate) figures: Vec<Figure>,
    /// What could not be measured, and why.
    pub(crate) left_out: Vec<String>,
    #[serde(skip)]
    pub(crate) has_failed: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) id: String,
    pub(crate) title: String,
    pub(crate) unit: String,
    pub(crate) method: String,
    #[serde(default)]
    pub(crate) shape: Shape,
    pub(crate) series: Vec<Series>,
}

/// How a figure is drawn.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// Each cell's median among its samples, or a line through the medians if the rows are numbers.
    #[default]
    Medians,
    /// The cumulative distribution of each row. There is one column.
    Distribution,
    /// A line for each column. The rows are phases, whose samples follow each other at this interval.
    Timeline { seconds: f64 },
}

/// One cell of a figure's table.
#[derive(Serialize, Deserialize)]
pub(crate) struct Series {
    pub(crate) row: String,
    pub(crate) column: String,
    /// A paper's figure has one.
    pub(crate) samples: Vec<f64>,
    pub(crate) is_published: bool,
    /// A word that the table shows beside the number.
    pub(crate) note: Option<String>,
}

impl Report {
    /// Starts a figure. The method is a sentence or two for the reader.
    pub(crate) fn figure(
        &mut self,
        id: &str,
        title: &str,
        unit: &str,
        method: &str,
    ) -> &mut Figure {
        let [id, title, unit, method] = [id, title, unit, method].map(String::from);
        self.figures.push(Figure {
            id,
            title,
            unit,
            method,
            shape: Shape::Medians,
            series: Vec::new(),
        });
        self.figures.last_mut().expect("one was just added")
    }

    /// Adds to a figure that has been started.
    pub(crate) fn add(
        &mut self,
        id: &str,
        row: &str,
        column: &str,
        samples: impl IntoIterator<Item = f64>,
    ) {
        let figure = self.figures.iter_mut().find(|figure| figure.id == id);
        figure.expect("the figure has been started").add(row, column, samples);
    }

    /// Takes in another step's results, which may continue a figure of ours.
    pub(crate) fn merge(&mut self, other: Self) {
        for figure in other.figures {
            match self.figures.iter_mut().find(|known| known.id == figure.id) {
                Some(known) => known.series.extend(figure.series),
                None => self.figures.push(figure),
            }
        }
        let news: Vec<_> =
            other.left_out.into_iter().filter(|it| !self.left_out.contains(it)).collect();
        self.left_out.extend(news);
        self.has_failed |= other.has_failed;
    }

    pub(crate) fn median(&self, id: &str, row: &str, column: &str) -> Option<f64> {
        self.figures.iter().find(|figure| figure.id == id)?.cell(row, column).map(Series::median)
    }
}

impl Figure {
    pub(crate) fn add(&mut self, row: &str, column: &str, samples: impl IntoIterator<Item = f64>) {
        match self.series.iter_mut().find(|series| series.row == row && series.column == column) {
            Some(series) => series.samples.extend(samples),
            None => self.series.push(Series {
                row: row.into(),
                column: column.into(),
                samples: samples.into_iter().collect(),
                is_published: false,
                note: None,
            }),
        }
        self.series.retain(|series| !series.samples.is_empty());
    }

    pub(crate) fn set_note(&mut self, row: &str, column: &str, note: String) {
        let cell = self.series.iter_mut().find(|it| it.row == row && it.column == column);
        cell.expect("the cell has samples").note = Some(note);
    }

    pub(crate) fn cell(&self, row: &str, column: &str) -> Option<&Series> {
        self.series.iter().find(|series| series.row == row && series.column == column)
    }

    pub(crate) fn rows(&self) -> Vec<&str> {
        distinct(self.series.iter().map(|series| series.row.as_str()))
    }

    pub(crate) fn columns(&self) -> Vec<&str> {
        distinct(self.series.iter().map(|series| series.column.as_str()))
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    names.for_each(|name| seen.extend((!seen.contains(&name)).then_some(name)));
    seen
}

impl Series {
    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub(crate) fn mean(&self) -> f64 {
        self.samples.iter().sum::<f64>() / self.samples.len() as f64
    }

    pub(crate) fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let position = sorted.len().saturating_sub(1) as f64 * share;
        let at = |index: f64| sorted.get(index as usize).copied().unwrap_or(f64::NAN);
        at(position.floor()) + (at(position.ceil()) - at(position.floor())) * position.fract()
    }
}

/// With three significant digits, or all that come before the point.
pub(crate) fn number(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_step_continues_a_figure_and_its_failure_is_kept() {
        let [mut report, mut step] = [("first", 1.0), ("second", 2.0)].map(|(column, sample)| {
            let mut report = Report { left_out: vec!["energy".into()], ..Report::default() };
            report.figure("f", "", "", "").add("r", column, [sample]);
            report
        });
        step.has_failed = true;
        report.merge(step);
        assert_eq!(
            ["first", "second"].map(|it| report.median("f", "r", it)),
            [Some(1.0), Some(2.0)]
        );
        assert_eq!((report.figures.len(), report.left_out.len(), report.has_failed), (1, 1, true));
    }

    #[test]
    fn a_median_lies_between_the_middle_samples_and_is_shown_to_three_digits() {
        let mut report = Report::default();
        report.figure("f", "", "", "").add("r", "c", [9.0, 1.0]);
        report.add("f", "r", "c", [2.0, 3.0]);
        assert_eq!(
            (report.median("f", "r", "c"), report.median("f", "r", "other")),
            (Some(2.5), None)
        );
        assert_eq!([2.5, 0.012_34, 12_345.6, 0.0].map(number), ["2.50", "0.0123", "12346", "0"]);
    }
}
