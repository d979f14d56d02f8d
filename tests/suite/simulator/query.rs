//! Offers a source as a table in another database.

use serde_json::Value;

use super::setup::Setup;
use super::source::Offer;

pub fn step_keys(name: &str, setup: &Setup, url: &str) -> String {
    let operator = if setup.cursor_is_inclusive() { ">=" } else { ">" };
    let filter = setup.cursor_column().map(|column| format!(" WHERE {column} {operator} :cursor"));
    format!("from = '{url}'\nquery = 'SELECT * FROM {name}{}'\n", filter.unwrap_or_default())
}

/// Statements, for either database, that make the table `name` hold the offer.
pub fn statements(name: &str, offer: &Offer) -> String {
    let input = &offer.inputs[0];
    let columns: Vec<_> = input.columns.iter().map(|column| format!("{column} {}", type_of(column, offer))).collect();
    let mut sql = format!("DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({});", columns.join(", "));
    for record in &input.records {
        let values: Vec<_> = record.iter().map(|(column, value)| literal(value, type_of(column, offer))).collect();
        sql += &format!("INSERT INTO {name} VALUES ({});", values.join(", "));
    }
    sql
}

fn type_of(column: &str, offer: &Offer) -> &'static str {
    match column {
        "price" if offer.price_has_fractions => "FLOAT",
        "due" if offer.due_has_times => "TIMESTAMP",
        "id" | "qty" | "price" | "score" => "INTEGER",
        "due" => "DATE",
        "updated_at" => "TIMESTAMP",
        _ => "TEXT",
    }
}

fn literal(value: &Value, column_type: &str) -> String {
    match value {
        Value::String(date) if column_type == "TIMESTAMP" && !date.contains(':') => format!("'{date} 00:00:00'"),
        Value::String(text) => format!("'{}'", text.replace('\'', "''")),
        null_or_number => null_or_number.to_string(),
    }
}
