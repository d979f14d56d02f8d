//! Pipelines as the config defines them, checked.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::Registry;
use crate::base::schedule::{self, Schedule};
use crate::base::{redact, text};
use crate::config::{self, ConfigError, ConfigFile, ConfigTable, KeyError, Keys, Settings};

const MAX_NAME_CHARACTERS: usize = 60;

/// A config that has passed every check.
#[derive(PartialEq)]
pub struct Project {
    pub settings: Settings,
    pub pipelines: Vec<Rc<Pipeline>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub name: String,
    pub schedule: Schedule,
    pub catch_up: CatchUp,
    pub run_on_first_start: bool,
    notify: Option<Notify>,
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CatchUp {
    #[default]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnNoData {
    #[default]
    Continue,
    Stop,
    Abort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Abort,
    Continue,
}

impl Project {
    pub fn load(path: &Path, registry: &Registry) -> Result<Self, ConfigError> {
        ConfigFile::read(path)?.interpret(|keys| {
            let settings = Settings::read(keys, registry.apps())?;
            let mut names = HashSet::new();
            let pipelines = keys.tables("pipeline", |keys| {
                let pipeline = Pipeline::read(keys, registry)?;
                if !names.insert(pipeline.name.clone()) {
                    return Err(
                        keys.error("name", format!("there is already a pipeline `{}`; rename one", pipeline.name))
                    );
                }
                Ok(Rc::new(pipeline))
            })?;
            if pipelines.is_empty() && settings.app_tables.is_empty() {
                return Err(keys.missing_table("pipeline"));
            }
            Ok(Self { settings, pipelines })
        })
    }

    pub fn find(&self, name: &str) -> Option<&Rc<Pipeline>> {
        self.pipelines.iter().find(|pipeline| pipeline.name == name)
    }

    /// The pipeline that the user named, or the only one.
    pub fn choose(&self, name: Option<&str>) -> Result<&Rc<Pipeline>, ConfigError> {
        let names = self.pipelines.iter().map(|pipeline| pipeline.name.as_str());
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

impl Pipeline {
    fn read(keys: &mut Keys, registry: &Registry) -> Result<Self, KeyError> {
        let name = read_name(keys)?;
        let zone = config::zone(keys)?;
        let expression = keys.setting("schedule")?.unwrap_or_else(|| schedule::DEFAULT.to_owned());
        let mut pipeline = Self {
            name,
            schedule: Schedule::parse(&expression, zone).map_err(|cause| keys.error("schedule", cause))?,
            catch_up: keys.optional("catch_up")?.unwrap_or_default(),
            run_on_first_start: keys.optional("run_on_first_start")?.unwrap_or(false),
            notify: keys.optional("notify")?,
            parallel: keys.optional("parallel")?.unwrap_or(1),
            heartbeat_url: keys.url("heartbeat_url")?,
            steps: Vec::new(),
        };
        if pipeline.parallel == 0 {
            return Err(keys.error("parallel", "would let no step run; use 1 or more"));
        }
        let mut positions = HashMap::new();
        keys.tables("step", |keys| {
            let step = StepDefinition::read(keys, registry, &pipeline.steps, &positions)?;
            positions.insert(step.name.clone(), pipeline.steps.len());
            pipeline.steps.push(step);
            Ok(())
        })?;
        if pipeline.steps.is_empty() {
            return Err(keys.missing_table("step"));
        }
        Ok(pipeline)
    }

    pub fn notify(&self) -> Notify {
        self.notify
            .unwrap_or_else(|| if self.schedule.fires_more_than_daily() { Notify::Digest } else { Notify::Always })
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
    /// Its steps cannot be run from this copy.
    pub masked: bool,
}

impl StepDefinition {
    fn read(
        keys: &mut Keys,
        registry: &Registry,
        earlier: &[Self],
        positions: &HashMap<String, usize>,
    ) -> Result<Self, KeyError> {
        let name = read_name(keys)?;
        let position_of = |name: &str| positions.get(name).copied();
        if position_of(&name).is_some() {
            return Err(keys.error("name", format!("this pipeline already has a step `{name}`; rename one")));
        }
        let needs = match keys.list::<String>("needs")? {
            None => earlier.len().checked_sub(1).into_iter().collect(),
            Some(names) => {
                let unknown = |needed: &str| {
                    let likely = text::closest(needed, earlier.iter().map(|step| step.name.as_str()));
                    let advice =
                        likely.map_or("move that step up".to_owned(), |likely| format!("did you mean `{likely}`?"));
                    keys.error("needs", format!("there is no step `{needed}` above this one; {advice}"))
                };
                names
                    .iter()
                    .map(|needed| position_of(needed).ok_or_else(|| unknown(needed)))
                    .collect::<Result<_, _>>()?
            }
        };
        let timeout = config::at_least(keys, "timeout", Duration::from_millis(1))?.unwrap_or(Duration::from_secs(3600));
        let (retries, retry_delay) = (keys.optional("retries")?, keys.duration("retry_delay")?);
        let (on_no_data, on_failure) =
            (keys.optional("on_no_data")?.unwrap_or_default(), keys.optional("on_failure")?.unwrap_or_default());
        let own_keys = keys.rest();
        let step = registry.build(keys)?;
        let (retries, retry_delay) =
            (retries.unwrap_or(step.default_retries()), retry_delay.unwrap_or(step.default_retry_delay()));
        Ok(Self { name, keys: own_keys, needs, timeout, retries, retry_delay, on_no_data, on_failure })
    }
}

/// A name goes into commands that the user copies, and into file names.
fn read_name(keys: &mut Keys) -> Result<String, KeyError> {
    let name: String = keys.required("name")?;
    let allowed =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !allowed || name.chars().count() > MAX_NAME_CHARACTERS {
        let rule = format!(
            "use up to {MAX_NAME_CHARACTERS} letters, digits, `_`, `-` and `.`, starting with a letter or digit"
        );
        return Err(keys.error("name", format!("{:?} cannot be a name; {rule}", redact::excerpt(&name, 80))));
    }
    Ok(name)
}
