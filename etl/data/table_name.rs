//! A table's name as a user writes it, parsed once, so that every part of etld means the same table.

use std::fmt;

/// `table` or `schema.table`. A plain part ignores letter case, as it does in a query. A part in double
/// quotes keeps its case, and so does one that could not be written without them.
#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    pub fn parse(written: &str) -> Self {
        let mut in_quotes = false;
        let mut parts = written.rsplitn(3, |character| {
            in_quotes ^= character == '"';
            character == '.' && !in_quotes
        });
        let table = unquote(parts.next().unwrap_or_default());
        // A third part can only be the name of the database that is open.
        Self { schema: parts.next().map(unquote), table }
    }

    /// The table beside this one whose name ends in `suffix`.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self { schema: self.schema.clone(), table: format!("{}{suffix}", self.table) }
    }

    pub fn sql(&self) -> String {
        match &self.schema {
            Some(schema) => format!("{}.{}", quote_name(schema), quote_name(&self.table)),
            None => quote_name(&self.table),
        }
    }
}

/// For a message, with no quotes.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.table)
    }
}

fn unquote(part: &str) -> String {
    match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None if part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => part.to_ascii_lowercase(),
        None => part.to_owned(),
    }
}

/// An exact name as SQL.
pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_what_it_means_in_a_query() {
        for (written, sql) in [
            ("Orders", r#""orders""#),
            (r#"Shop."Orders""#, r#""shop"."Orders""#),
            (r#""v1.2 ""raw""""#, r#""v1.2 ""raw""""#),
            ("Order lines", r#""Order lines""#),
        ] {
            assert_eq!(TableName::parse(written).sql(), sql);
        }
    }
}
