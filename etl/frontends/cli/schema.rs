//! `etld schema`: a JSON Schema of `etld.toml`, with which an editor completes and checks keys.
//!
//! It is put together from the keys' declarations. It knows keys and their types; how they combine
//! is for `etld validate` to judge.

use serde_json::{Value, json};

use crate::config::declaration::table_schema;
use crate::config::{Settings, TOP_LEVEL_KEYS};
use crate::step::pipeline::{Pipeline, pipeline_key, step_key};
use crate::step::{Registry, StepKind, kind_key};

pub(super) fn of(registry: &Registry) -> Value {
    let mut schema = table_schema(TOP_LEVEL_KEYS.iter().chain(registry.apps().iter().map(|app| app.table)));
    schema["title"] = "etld.toml".into();
    schema["properties"][Settings::PIPELINES_KEY]["items"] = pipeline(registry);
    // Draft 7 is the one that editors' TOML plug-ins most widely support.
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema
}

fn pipeline(registry: &Registry) -> Value {
    let mut schema = table_schema(pipeline_key::ALL);
    schema["title"] = Settings::PIPELINES_KEY.into();
    schema["properties"][Pipeline::STEPS_KEY]["items"] =
        json!({"oneOf": registry.kinds().map(step).collect::<Vec<_>>()});
    schema
}

fn step(kind: &StepKind) -> Value {
    let groups = [kind_key::ALL, step_key::ALL].into_iter().chain(kind.keys.iter().copied());
    let mut schema = table_schema(groups.flatten());
    schema["title"] = kind.name.into();
    schema["properties"][kind_key::ALL[0].name]["const"] = kind.name.into();
    schema["additionalProperties"] = kind.keys.is_empty().into();
    schema
}
