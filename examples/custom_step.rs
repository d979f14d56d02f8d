//! An etld binary with one more kind of step: `kind = "count_lines"`, with a `path`.

use etld::{Context, Database, KeyError, Keys, Registry, Step, StepError, Template};

struct CountLines {
    path: Template,
}

#[etld::async_trait]
impl Step for CountLines {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let path = context.render(&self.path);
        let text = std::fs::read_to_string(&path).map_err(|error| StepError::Retryable(format!("{path}: {error}")))?;
        let lines = text.lines().count() as i64;
        if lines == 0 {
            return Err(StepError::NoData(format!("{path} is empty")));
        }
        let save = async |database: &mut Database| {
            database
                .execute("CREATE TABLE IF NOT EXISTS line_counts (day DATE PRIMARY KEY, lines BIGINT)", &[])
                .await?;
            let upsert =
                "INSERT INTO line_counts VALUES ($1, $2) ON CONFLICT (day) DO UPDATE SET lines = excluded.lines";
            Ok(database.execute(upsert, &[context.run_date().into(), lines.into()]).await?)
        };
        context.set_rows(context.write_once("count", save).await?);
        context.note(format!("{path} has {lines} lines"));
        Ok(())
    }
}

fn count_lines(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(CountLines { path: keys.required("path")? }))
}

fn main() -> std::process::ExitCode {
    etld::main(Registry::default().with("count_lines", count_lines))
}
