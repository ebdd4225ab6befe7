//! The report as plain text.

use super::Report;
use super::tables::Table;

pub fn render(report: &Report, top: usize) -> String {
    let head = format!("Replayed {}.\n{}\n", report.scope(), report.verdict().join("\n"));
    let tables = report.tables(top);
    let parts = [head].into_iter().chain(tables.iter().map(table)).chain([caveats(report)]);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// What was skipped or not judged.
pub fn caveats(report: &Report) -> String {
    let mut text = String::new();
    for caveat in report.caveats() {
        text.extend([&caveat.text, "\n"]);
        text.extend(caveat.examples.iter().flat_map(|example| ["  ", example, "\n"]));
    }
    text
}

fn table(table: &Table) -> String {
    let headings = table.columns.iter().map(|column| column.heading.to_owned()).collect();
    let rows = || [&headings].into_iter().chain(&table.rows);
    let width = |at: usize| rows().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..table.columns.len()).map(width).collect();

    let mut text = format!("{}\n", table.title);
    for row in rows() {
        let cells = row.iter().zip(&table.columns).zip(&widths);
        let cells = cells.map(|((cell, column), width)| match column.is_number {
            true => format!("  {cell:>width$}"),
            false => format!("  {cell:width$}"),
        });
        text.extend([cells.collect::<String>().trim_end(), "\n"]);
    }
    if !table.footer.is_empty() {
        text.extend(["  ", &table.footer, "\n"]);
    }
    text
}
