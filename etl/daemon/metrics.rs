//! Prometheus metrics, read from the ledger at each scrape, so every replica gives the same ones.
//! No port is open unless `metrics` is set.

use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::clock;
use crate::db::Result;
use crate::ledger::Lane;

const MAX_REQUEST_BYTES: u64 = 16 << 10;
const MAX_SCRAPERS: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);

impl Daemon {
    pub(super) async fn serve_metrics(self: &Rc<Self>) {
        loop {
            let listen = async {
                if let Some(address) = self.project().settings.daemon.metrics {
                    match TcpListener::bind(address).await {
                        Ok(listener) => self.accept_scrapes(listener).await,
                        Err(error) => {
                            self.outbox
                                .post(crate::message::Message::alert(
                                    "⚠️ etld's metrics are off",
                                    format!("It cannot listen on {address}: {error}"),
                                ))
                                .await
                        }
                    }
                }
                std::future::pending().await
            };
            tokio::select! {
                () = listen => {}
                () = self.metrics_outdated.notified() => {}
            }
        }
    }

    async fn accept_scrapes(self: &Rc<Self>, listener: TcpListener) {
        if let Ok(address) = listener.local_addr() {
            tracing::info!("metrics are at http://{address}/metrics");
        }
        let places = std::sync::Arc::new(Semaphore::new(MAX_SCRAPERS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let daemon = self.clone();
            tokio::task::spawn_local(async move {
                let _ = timeout(SCRAPE_TIMEOUT, daemon.answer_scrape(stream)).await;
                drop(place);
            });
        }
    }

    async fn answer_scrape(&self, mut stream: TcpStream) -> std::io::Result<()> {
        let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
        let request = lines.next_line().await?.unwrap_or_default();
        while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
        let (status, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
            ["GET", "/metrics"] => match self.metrics().await {
                Ok(text) => ("200 OK", text),
                Err(_) => ("503 Service Unavailable", "the ledger cannot be read\n".to_owned()),
            },
            _ => ("404 Not Found", "see /metrics\n".to_owned()),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.write_all((head + &body).as_bytes()).await
    }

    /// The rules for names leave nothing in a label that would need escaping.
    async fn metrics(&self) -> Result<String> {
        let mut families = [
            ("last_success_timestamp_seconds", "When the last run that ended well was due; 0 if none has"),
            ("paused", "Whether the pipeline is paused"),
            ("last_run_ok", "Whether the last run that ended was ok or had no data"),
            ("last_run_duration_seconds", "How long it took"),
            ("last_run_rows", "The rows of each of its steps"),
            ("outbox_messages", "Messages and files that wait to be sent"),
            ("outbox_age_seconds", "How long the oldest has waited"),
        ]
        .map(|(name, help)| (name, format!("# HELP etld_{name} {help}.\n# TYPE etld_{name} gauge\n")));
        let mut add = |family: usize, labels: &str, value: f64| {
            let (name, text) = &mut families[family];
            let _ = writeln!(text, "etld_{name}{labels} {value}");
        };
        for pipeline in &self.project().pipelines {
            // A session for each, so that a scrape of many does not make a slot late.
            let (mut session, name) = (self.ledger.read().await?, &pipeline.name);
            let (state, labels) = (session.pipeline(name).await?, format!("{{pipeline=\"{name}\"}}"));
            add(0, &labels, state.last_success.map_or(0, |slot| slot.timestamp()) as f64);
            add(1, &labels, state.paused_at.is_some().into());
            if let Some(run) = session.last_ended_run(name).await? {
                add(2, &labels, run.status.is_good().into());
                add(3, &labels, run.detail.elapsed.as_secs_f64());
                for (step, rows) in run.steps.iter().filter_map(|step| Some((&step.name, step.report.rows?))) {
                    add(4, &format!("{{pipeline=\"{name}\",step=\"{step}\"}}"), rows as f64);
                }
            }
        }
        let (waiting, since) = self.ledger.read().await?.queue_length(Lane::Alerts).await?;
        add(5, "", waiting as f64);
        add(6, "", since.map_or(0, |since| clock::between(since, clock::now()).as_secs()) as f64);
        Ok(families.into_iter().map(|(_, text)| text).collect())
    }
}
