//! Pipelines as the config defines them, checked.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::Registry;
use super::sharing::TableSharing;
use crate::base::message::Message;
use crate::base::schedule::{self, Schedule};
use crate::base::zone::Zone;
use crate::base::{redact, text};
use crate::config::declaration::Key;
use crate::config::values::{AtLeast, EnvAddress, TableArray};
use crate::config::{
    ConfigError, ConfigFile, ConfigTable, DEFAULT_CHANNEL, KeyError, Keys, Settings, choice_type, declare_keys,
};

const MAX_NAME_CHARACTERS: usize = 60;

declare_keys! {
    pub mod pipeline_key {
        /// Letters, digits, _, - and .
        name: String;
        /// crontab's five fields, six with seconds first, @daily, or manual
        schedule: EnvAddress = schedule::DEFAULT;
        /// An IANA name, such as America/Sao_Paulo
        timezone: Zone = "UTC";
        /// Which slots run after downtime
        catch_up: CatchUp = "latest";
        /// Also run once when a daemon first sees this pipeline
        run_on_first_start: bool = false;
        /// Default: always, or digest if it fires more than daily
        notify: Option<Notify>;
        /// The channels that get its messages
        send_to: Vec<String> = DEFAULT_CHANNEL;
        /// How many steps may run at once
        parallel: usize = 1;
        /// Pinged at each run's start and end
        heartbeat_url: Option<Url>;
        /// The steps, in order
        step: TableArray;
    }
}

declare_keys! {
    pub mod step_key {
        /// Letters, digits, _, - and .
        name: String;
        /// Earlier steps that must end first. Default: the step above
        needs: Option<Vec<String>>;
        /// For each attempt
        timeout: AtLeast<1> = "1h";
        /// Further attempts. Default: 0 for command, 3 for most other kinds
        retries: Option<u32>;
        /// The first wait between attempts, which then doubles
        retry_delay: Option<Duration>;
        /// What follows when the step finds no data
        on_no_data: OnNoData = "continue";
        /// Whether what needs this step is skipped
        on_failure: OnFailure = "abort";
    }
}

choice_type!(CatchUp);
choice_type!(Notify);
choice_type!(OnNoData);
choice_type!(OnFailure);

/// A config whose settings have passed every check.
#[derive(PartialEq)]
pub struct Project {
    pub settings: Settings,
    pub pipelines: Vec<Rc<Pipeline>>,
    /// The pipelines that have a mistake in them.
    pub broken: Vec<BrokenPipeline>,
}

#[derive(PartialEq)]
pub struct BrokenPipeline {
    /// `None` if the mistake is in the name.
    pub name: Option<String>,
    pub error: ConfigError,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub name: String,
    pub schedule: Schedule,
    pub catch_up: CatchUp,
    pub run_on_first_start: bool,
    notify: Option<Notify>,
    /// The names of the channels that get its messages.
    #[serde(default = "default_channels")]
    pub send_to: Vec<String>,
    pub parallel: usize,
    /// Whoever knows it can silence the alarm, so it is not stored.
    #[serde(skip)]
    pub heartbeat_url: Option<Url>,
    pub steps: Vec<StepDefinition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepDefinition {
    pub name: String,
    /// `kind` and that kind's own keys, with placeholders unexpanded.
    pub keys: ConfigTable,
    /// Positions of earlier steps, so there can be no cycle.
    pub needs: Vec<usize>,
    pub timeout: Duration,
    pub retries: u32,
    pub retry_delay: Duration,
    pub on_no_data: OnNoData,
    pub on_failure: OnFailure,
    /// The channels that get its tables and files in place of the pipeline's. Empty for most steps.
    #[serde(default)]
    pub send_to: Vec<String>,
    #[serde(default)]
    pub sharing: TableSharing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CatchUp {
    Latest,
    All,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notify {
    Always,
    Failures,
    Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnNoData {
    Continue,
    Stop,
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    Abort,
    Continue,
}

impl Project {
    /// Fails on any mistake.
    pub fn load(path: &Path, registry: &Registry) -> Result<Self, ConfigError> {
        let project = Self::load_usable(path, registry)?;
        project.mistakes().map_or(Ok(project), Err)
    }

    /// Sets aside each pipeline that has a mistake in it. Fails on any other mistake, and if nothing is left to run.
    pub fn load_usable(path: &Path, registry: &Registry) -> Result<Self, ConfigError> {
        let file = ConfigFile::read(path)?;
        let place = file.placer();
        let mut project = file.interpret(|keys| {
            let settings = Settings::read(keys, registry.apps())?;
            let mut project = Self { settings, pipelines: Vec::new(), broken: Vec::new() };
            let tables = keys.each_table(Settings::PIPELINES_KEY)?;
            if tables.is_empty() && project.settings.app_tables.is_empty() {
                return Err(keys.missing_table(Settings::PIPELINES_KEY));
            }
            let mut names = HashSet::new();
            for mut keys in tables {
                let name = read_name(&mut keys, pipeline_key::name).ok();
                let pipeline = match &name {
                    Some(name) if !names.insert(name.clone()) => Err(keys
                        .error(pipeline_key::name.name, format!("there is already a pipeline `{name}`; rename one"))),
                    _ => keys.read_all(|keys| Pipeline::read(keys, registry, &project.settings)),
                };
                match pipeline {
                    Ok(pipeline) => project.pipelines.push(Rc::new(pipeline)),
                    Err(error) => project.broken.push(BrokenPipeline { name, error: place(&error) }),
                }
            }
            Ok(project)
        })?;
        // Of two pipelines with one name, neither is known to be the one that was meant.
        project.pipelines.retain(|pipeline| project.broken.iter().all(|broken| !broken.is_called(&pipeline.name)));
        project.find_shared_tables();
        match project.mistakes() {
            Some(mistakes) if project.pipelines.is_empty() && project.settings.app_tables.is_empty() => Err(mistakes),
            _ => Ok(project),
        }
    }

    fn find_shared_tables(&mut self) {
        let steps = self.pipelines.iter().flat_map(|pipeline| &pipeline.steps);
        let writers: Vec<_> =
            steps.clone().filter(|step| step.keys.contains_key("into")).map(|step| (&*step.name, &step.keys)).collect();
        let sharing: Vec<_> = steps.map(|step| TableSharing::of((&step.name, &step.keys), &writers)).collect();
        let steps = self.pipelines.iter_mut().flat_map(|pipeline| &mut Rc::make_mut(pipeline).steps);
        steps.zip(sharing).for_each(|(step, sharing)| step.sharing = sharing);
    }

    /// What is wrong with the broken pipelines, a line for each of the first few.
    pub fn mistakes(&self) -> Option<ConfigError> {
        const MOST_LISTED: usize = 10;
        let mut lines: Vec<_> = self.broken.iter().take(MOST_LISTED).map(|broken| broken.error.0.clone()).collect();
        if self.broken.len() > MOST_LISTED {
            lines.push(format!("and {} more", self.broken.len() - MOST_LISTED));
        }
        (!lines.is_empty()).then(|| ConfigError(lines.join("\n")))
    }

    /// Whether the pipeline called `name`, which an earlier config had, is still there with a mistake in it.
    /// If a mistake is in a name, it could be any that is missing.
    pub fn may_be_broken(&self, name: &str) -> bool {
        self.broken.iter().any(|broken| broken.name.is_none() || broken.is_called(name))
    }

    /// Gives each broken pipeline the definition that it had in `earlier`.
    pub fn keep_last_good(&mut self, earlier: &Self) {
        for old in &earlier.pipelines {
            if self.may_be_broken(&old.name) && self.find(&old.name).is_none() {
                self.pipelines.push(old.clone());
            }
        }
    }

    pub fn find(&self, name: &str) -> Option<&Rc<Pipeline>> {
        self.pipelines.iter().find(|pipeline| pipeline.name == name)
    }

    /// The pipeline that the user named, or the only one.
    pub fn choose(&self, name: Option<&str>) -> Result<&Rc<Pipeline>, ConfigError> {
        let names = self.pipelines.iter().map(|pipeline| pipeline.name.as_str());
        let is_meant =
            |broken: &&BrokenPipeline| name.is_none_or(|name| self.find(name).is_none() && broken.is_called(name));
        if let Some(broken) = self.broken.iter().find(is_meant) {
            return Err(broken.error.clone());
        }
        match (name, self.pipelines.as_slice()) {
            (_, []) => Err(ConfigError("the config has no pipeline".to_owned())),
            (None, [only]) => Ok(only),
            (None, _) => Err(ConfigError(format!("name a pipeline: {}", names.collect::<Vec<_>>().join(", ")))),
            (Some(name), _) => self
                .find(name)
                .ok_or_else(|| ConfigError(format!("there is no pipeline `{name}`; {}", text::suggest(name, names)))),
        }
    }
}

impl BrokenPipeline {
    fn is_called(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }
}

impl Pipeline {
    /// The key of a pipeline's steps.
    pub const STEPS_KEY: &str = pipeline_key::step.name;

    fn read(keys: &mut Keys, registry: &Registry, settings: &Settings) -> Result<Self, KeyError> {
        use pipeline_key as key;
        let name = read_name(keys, key::name)?;
        let zone = keys.get(key::timezone)?;
        let expression = keys.get(key::schedule)?.0;
        let mut pipeline = Self {
            name,
            schedule: Schedule::parse(&expression, zone).map_err(|cause| keys.error(key::schedule.name, cause))?,
            catch_up: keys.get(key::catch_up)?,
            run_on_first_start: keys.get(key::run_on_first_start)?,
            notify: keys.get(key::notify)?,
            send_to: keys.get(key::send_to)?,
            parallel: keys.get(key::parallel)?,
            heartbeat_url: keys.get(key::heartbeat_url)?,
            steps: Vec::new(),
        };
        if pipeline.parallel == 0 {
            return Err(keys.error(key::parallel.name, "would let no step run; use 1 or more"));
        }
        if pipeline.send_to.is_empty() {
            return Err(keys.error(key::send_to.name, "is empty, so no failure would be heard of; name a channel"));
        }
        check_channels(keys, &pipeline.send_to, settings)?;
        let mut positions = HashMap::new();
        pipeline.steps = keys.tables(Self::STEPS_KEY, |keys| {
            let step = StepDefinition::read(keys, registry, &positions)?;
            check_channels(keys, &step.send_to, settings)?;
            positions.insert(step.name.clone(), positions.len());
            Ok(step)
        })?;
        if pipeline.steps.is_empty() {
            return Err(keys.missing_table(Self::STEPS_KEY));
        }
        Ok(pipeline)
    }

    pub fn notify(&self) -> Notify {
        self.notify
            .unwrap_or_else(|| if self.schedule.fires_more_than_daily() { Notify::Digest } else { Notify::Always })
    }

    /// The message as one about this pipeline, for its channels.
    pub fn address(&self, message: Message) -> Message {
        Message { pipeline: Some(self.name.clone()), send_to: self.send_to.clone(), ..message }
    }

    /// This pipeline with one step only.
    pub fn only(&self, name: &str) -> Result<Self, ConfigError> {
        let Some(step) = self.steps.iter().find(|step| step.name == name) else {
            let advice = text::suggest(name, self.steps.iter().map(|step| step.name.as_str()));
            return Err(ConfigError(format!("{} has no step `{name}`; {advice}", self.name)));
        };
        Ok(Self { steps: vec![StepDefinition { needs: Vec::new(), ..step.clone() }], ..self.without_heartbeat() })
    }

    pub fn without_heartbeat(&self) -> Self {
        Self { heartbeat_url: None, ..self.clone() }
    }

    /// The form that a run stores: a secret typed into the config is masked.
    pub fn stored(&self) -> StoredPipeline {
        fn mask(value: &mut serde_json::Value) {
            match value {
                serde_json::Value::String(text) => *text = redact::scrub(text).into_owned(),
                serde_json::Value::Array(items) => items.iter_mut().for_each(mask),
                serde_json::Value::Object(table) => table.values_mut().for_each(mask),
                _ => {}
            }
        }
        let mut pipeline = self.without_heartbeat();
        pipeline.steps.iter_mut().flat_map(|step| step.keys.values_mut()).for_each(mask);
        StoredPipeline { masked: pipeline.steps != self.steps, pipeline }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPipeline {
    pub pipeline: Pipeline,
    /// Whether a secret was masked in it, in which case its steps cannot be run from this copy.
    pub masked: bool,
}

impl StepDefinition {
    /// `earlier` has the position of each step above this one, by its name.
    fn read(keys: &mut Keys, registry: &Registry, earlier: &HashMap<String, usize>) -> Result<Self, KeyError> {
        use step_key as key;
        let name = read_name(keys, key::name)?;
        if earlier.contains_key(&name) {
            return Err(keys.error(key::name.name, format!("this pipeline already has a step `{name}`; rename one")));
        }
        let needs = read_needs(keys, earlier)?;
        let timeout = keys.get(key::timeout)?.0;
        let retries = keys.get(key::retries)?;
        let retry_delay = keys.get(key::retry_delay)?;
        let on_no_data = keys.get(key::on_no_data)?;
        let on_failure = keys.get(key::on_failure)?;
        let keys_of_kind = keys.rest();
        let step = registry.build(keys)?;
        Ok(Self {
            name,
            keys: keys_of_kind,
            sharing: TableSharing::default(),
            needs,
            timeout,
            retries: retries.unwrap_or(step.default_retries()),
            retry_delay: retry_delay.unwrap_or(step.default_retry_delay()),
            on_no_data,
            on_failure,
            send_to: step.send_to().to_vec(),
        })
    }
}

fn default_channels() -> Vec<String> {
    vec![DEFAULT_CHANNEL.to_owned()]
}

fn check_channels(keys: &Keys, send_to: &[String], settings: &Settings) -> Result<(), KeyError> {
    match send_to.iter().find(|name| settings.channel_names().all(|known| known != *name)) {
        None => Ok(()),
        Some(name) => {
            let advice = text::suggest(name, settings.channel_names());
            Err(keys.error(pipeline_key::send_to.name, format!("there is no [channel.{name}]; {advice}")))
        }
    }
}

/// The positions of the steps that must end first: by default, the one above.
fn read_needs(keys: &mut Keys, earlier: &HashMap<String, usize>) -> Result<Vec<usize>, KeyError> {
    let Some(names) = keys.get(step_key::needs)? else { return Ok(earlier.len().checked_sub(1).into_iter().collect()) };
    let unknown = |needed: &str| {
        // In a fixed order, so that each reading of a broken config suggests the same step.
        let candidates: BTreeSet<&str> = earlier.keys().map(String::as_str).collect();
        let advice = match text::closest(needed, candidates) {
            Some(likely) => format!("did you mean `{likely}`?"),
            None => "move that step up".to_owned(),
        };
        keys.error(step_key::needs.name, format!("there is no step `{needed}` above this one; {advice}"))
    };
    names.iter().map(|needed| earlier.get(needed).copied().ok_or_else(|| unknown(needed))).collect()
}

/// A name goes into commands that the user copies, and into file names.
fn read_name(keys: &mut Keys, key: Key<String>) -> Result<String, KeyError> {
    let key_name = key.name;
    let name = keys.get(key)?;
    let allowed =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !allowed || name.chars().count() > MAX_NAME_CHARACTERS {
        let rule = format!(
            "use up to {MAX_NAME_CHARACTERS} letters, digits, `_`, `-` and `.`, starting with a letter or digit"
        );
        return Err(keys.error(key_name, format!("{:?} cannot be a name; {rule}", redact::excerpt(&name, 80))));
    }
    Ok(name)
}
