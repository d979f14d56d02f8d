//! `etld init --template equities`: a copy of `examples/equities`.

use crate::frontends::cli::ProjectTemplate;

pub const TEMPLATE: ProjectTemplate = ProjectTemplate {
    name: "equities",
    about: "Daily share prices, indicators and a chart",
    config: include_str!("../../../examples/equities/etld.toml"),
    files: &[
        ("example-holdings.csv", include_str!("../../../examples/equities/example-holdings.csv")),
        ("sql/crossings.sql", include_str!("../../../examples/equities/sql/crossings.sql")),
        ("sql/gaps.sql", include_str!("../../../examples/equities/sql/gaps.sql")),
        ("sql/impossible.sql", include_str!("../../../examples/equities/sql/impossible.sql")),
        ("sql/indicators.sql", include_str!("../../../examples/equities/sql/indicators.sql")),
        ("sql/movers.sql", include_str!("../../../examples/equities/sql/movers.sql")),
        ("sql/portfolio.sql", include_str!("../../../examples/equities/sql/portfolio.sql")),
        ("sql/stale.sql", include_str!("../../../examples/equities/sql/stale.sql")),
        ("sql/trend.sql", include_str!("../../../examples/equities/sql/trend.sql")),
        ("sql/unpriced.sql", include_str!("../../../examples/equities/sql/unpriced.sql")),
    ],
    variables: "TICKERS=AAPL,MSFT,PETR4.SA\n",
    fill_in: "your TICKERS",
    notes: &["For a portfolio, copy example-holdings.csv to holdings.csv."],
    ..ProjectTemplate::EMPTY
};
