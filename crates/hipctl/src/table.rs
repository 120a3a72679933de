//! Columns and quantities for people.

pub(crate) const NO_PEERS: &str = "No peers yet; `hipctl peer add NAME HIT ADDRESS` adds one.\n";

/// `None` if there are no rows. An empty cell shows as a dash.
pub(crate) fn render<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Option<String> {
    let rows: Vec<[String; N]> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{:<width$}  ", if cell.is_empty() { "-" } else { cell }));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    (rows.len() > 1).then(|| rows.iter().map(line).collect())
}

pub(crate) fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).display().iec().to_string()
}

pub(crate) fn seconds(count: u64) -> String {
    match count {
        ..120 => format!("{count} s"),
        120..7200 => format!("{} min", count / 60),
        7200..172_800 => format!("{} h", count / 3600),
        _ => format!("{} days", count / 86_400),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_have_binary_units_and_one_decimal() {
        let shown = [0, 1023, 1024, 1536 << 10, 1 << 30, 5 << 40].map(super::bytes);
        assert_eq!(shown, ["0 B", "1023 B", "1.0 KiB", "1.5 MiB", "1.0 GiB", "5.0 TiB"]);
    }
}
