//! Prometheus metrics, read from the ledger at each scrape, so every replica gives the same ones.
//! No port is open unless `metrics` is set.

use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::base::clock;
use crate::base::message::Message;
use crate::config::Settings;
use crate::db::Result;
use crate::engine::daemon::{Daemon, Frontend};
use crate::ledger::Queue;

const MAX_REQUEST_BYTES: u64 = 16 << 10;
const MAX_SCRAPERS: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct MetricsFrontend;

#[async_trait::async_trait(?Send)]
impl Frontend for MetricsFrontend {
    fn name(&self) -> &'static str {
        "metrics"
    }

    async fn serve(&self, daemon: &Rc<Daemon>) {
        if let Some(address) = daemon.project().settings.daemon.metrics {
            match TcpListener::bind(address).await {
                Ok(listener) => accept_scrapes(daemon, listener).await,
                Err(error) => {
                    let cause = format!("It cannot listen on {address}: {error}");
                    daemon.outbox.post(Message::alert("⚠️ etld's metrics are off", cause)).await;
                }
            }
        }
        // A reload may yet give it an address.
        std::future::pending().await
    }

    fn needs_restart(&self, old: &Settings, new: &Settings) -> bool {
        old.daemon.metrics != new.daemon.metrics
    }
}

async fn accept_scrapes(daemon: &Rc<Daemon>, listener: TcpListener) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("metrics are at http://{address}/metrics");
    }
    let permits = std::sync::Arc::new(Semaphore::new(MAX_SCRAPERS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let daemon = daemon.clone();
        tokio::task::spawn_local(async move {
            let _ = timeout(SCRAPE_TIMEOUT, answer_scrape(&daemon, stream)).await;
            drop(permit);
        });
    }
}

async fn answer_scrape(daemon: &Daemon, mut stream: TcpStream) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => match render(daemon).await {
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

/// One metric, with its samples so far, in Prometheus's text format.
struct Gauge {
    name: &'static str,
    text: String,
}

impl Gauge {
    fn new(name: &'static str, help: &str) -> Self {
        Self { name, text: format!("# HELP etld_{name} {help}.\n# TYPE etld_{name} gauge\n") }
    }

    /// Labels need no escaping: the names of pipelines and steps cannot hold a quote or a backslash.
    fn add(&mut self, labels: &str, value: f64) {
        let _ = writeln!(self.text, "etld_{}{labels} {value}", self.name);
    }
}

async fn render(daemon: &Daemon) -> Result<String> {
    let mut last_success =
        Gauge::new("last_success_timestamp_seconds", "When the last run that ended well was due; 0 if none has");
    let mut paused = Gauge::new("paused", "Whether the pipeline is paused");
    let mut last_ok = Gauge::new("last_run_ok", "Whether the last run that ended was ok or had no data");
    let mut duration = Gauge::new("last_run_duration_seconds", "How long it took");
    let mut step_rows = Gauge::new("last_run_rows", "The rows of each of its steps");
    let mut waiting = Gauge::new("outbox_messages", "Messages and files that wait to be sent");
    let mut waiting_age = Gauge::new("outbox_age_seconds", "How long the oldest has waited");

    for pipeline in &daemon.project().pipelines {
        // A session for each pipeline, so that a scrape of many does not keep the scheduler from the ledger.
        let mut session = daemon.ledger.read().await?;
        let name = &pipeline.name;
        let labels = format!("{{pipeline=\"{name}\"}}");
        let state = session.pipeline(name).await;
        // A pipeline whose state is damaged cannot run, and shows as one that never succeeded.
        let state = session.unless_damaged(state)?.unwrap_or_default();
        last_success.add(&labels, state.last_success.map_or(0, |slot| slot.timestamp()) as f64);
        paused.add(&labels, state.paused_at.is_some().into());
        if let Some(run) = session.last_ended_run(name).await? {
            last_ok.add(&labels, run.status.is_good().into());
            duration.add(&labels, run.detail.elapsed.as_secs_f64());
            for (step, rows) in run.steps.iter().filter_map(|step| Some((&step.name, step.report.rows?))) {
                step_rows.add(&format!("{{pipeline=\"{name}\",step=\"{step}\"}}"), rows as f64);
            }
        }
    }
    let queues = Queue::of_all_channels(&daemon.project().settings);
    let (count, since) = daemon.ledger.read().await?.total_queue_length(&queues).await?;
    waiting.add("", count as f64);
    waiting_age.add("", since.map_or(0, |since| clock::between(since, clock::now()).as_secs()) as f64);

    Ok([last_success, paused, last_ok, duration, step_rows, waiting, waiting_age].map(|gauge| gauge.text).concat())
}
