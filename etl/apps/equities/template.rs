//! `etld init --template equities` and `--template demo`: copies of the two examples, which share their SQL.

use std::sync::LazyLock;

use crate::frontends::cli::ProjectTemplate;

/// A file of an example: its path in the project, and its text.
macro_rules! example_file {
    ($example:literal, $path:literal) => {
        ($path, include_str!(concat!("../../../examples/", $example, "/", $path)))
    };
}

/// The given files, and the tracker's SQL.
macro_rules! with_sql {
    ($($file:expr),*) => {
        &[
            $($file,)*
            example_file!("equities", "sql/crossings.sql"),
            example_file!("equities", "sql/gaps.sql"),
            example_file!("equities", "sql/income.sql"),
            example_file!("equities", "sql/indicators.sql"),
            example_file!("equities", "sql/largest.sql"),
            example_file!("equities", "sql/movers.sql"),
            example_file!("equities", "sql/portfolio.sql"),
            example_file!("equities", "sql/trend.sql"),
            example_file!("equities", "sql/value.sql"),
        ]
    };
}

/// In the repository the demo reads the tracker's SQL from the next folder. A new project has it in its own.
static DEMO_CONFIG: LazyLock<String> =
    LazyLock::new(|| example_file!("demo", "etld.toml").1.replace("../equities/sql/", "sql/"));

pub fn templates() -> [ProjectTemplate<'static>; 2] {
    let tracker = ProjectTemplate {
        name: "equities",
        about: "Daily share prices, your portfolio, indicators and charts",
        config: example_file!("equities", "etld.toml").1,
        files: with_sql![
            example_file!("equities", "example-holdings.csv"),
            example_file!("equities", "example-trades.csv")
        ],
        variables: "TICKERS=AAPL,MSFT,PETR4.SA\n# For one total, and a chart of it.\n#BASE_CURRENCY=USD\n",
        fill_in: "your TICKERS",
        notes: &["For a portfolio, copy example-trades.csv to trades.csv, or example-holdings.csv to holdings.csv."],
        ..ProjectTemplate::EMPTY
    };
    let demo = ProjectTemplate {
        name: "demo",
        about: "The equity tracker on invented prices, with no network",
        config: &DEMO_CONFIG,
        files: with_sql![
            example_file!("demo", "invented-bars.csv"),
            example_file!("demo", "invented-holdings.csv"),
            example_file!("demo", "invented-trades.csv")
        ],
        fill_in: "your Telegram bot, if you have one",
        ..ProjectTemplate::EMPTY
    };
    [tracker, demo]
}
