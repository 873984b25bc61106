//! `pjrt devices`.

use pjrt_core::{Attribute, Device, Result};
use serde_json::{Value, json};

use crate::{Context, Status, output};

/// List the devices of every backend, or of the chosen one
#[derive(clap::Args)]
pub(crate) struct Devices;

impl Devices {
    pub fn run(&self, context: &Context) -> Result<Status> {
        let backends = context.backend.open_all();
        let (mut lines, mut report) = (Vec::new(), Vec::new());
        for (name, client) in &backends {
            match client {
                Ok(client) => {
                    let (platform, version) = (client.platform().name(), client.platform().version());
                    lines.push(format!("{name}: {platform} {version}"));
                    lines.extend(client.devices().iter().flat_map(describe));
                    let devices: Vec<Value> = client.devices().iter().map(to_json).collect();
                    report.push(json!({"backend": name, "platform": platform, "version": version, "devices": devices}));
                }
                Err(error) => {
                    lines.push(format!("{name}: unavailable: {error}"));
                    report.push(json!({"backend": name, "error": error.message(), "devices": []}));
                }
            }
        }
        context.output.report(lines.join("\n"), report.into())?;
        // A machine without a GPU is no failure, unless one was asked for.
        Ok(backends.first().and_then(|(_, client)| client.as_ref().err()).map_or(Status::Success, Status::of))
    }
}

fn describe(device: &Device) -> Vec<String> {
    let memories: Vec<String> = device
        .memory_spaces()
        .map(|memory| match memory.description().capacity {
            Some(capacity) => format!("{} ({})", memory.kind(), output::bytes(capacity)),
            None => memory.kind().to_string(),
        })
        .collect();
    let mut lines = vec![format!("  device {}: {}", device.id(), device.kind())];
    lines.push(format!("    memory: {}", memories.join(", ")));
    lines.extend(device.description().attributes.iter().map(|(name, value)| format!("    {name}: {value}")));
    lines
}

fn to_json(device: &Device) -> Value {
    let memories = device
        .memory_spaces()
        .map(|memory| json!({"id": memory.id(), "kind": memory.kind(), "capacity": memory.description().capacity}));
    let attributes = device.description().attributes.iter().map(|(name, value)| (name.clone(), untagged(value)));
    let (memories, attributes): (Value, Value) = (memories.collect(), attributes.collect());
    json!({"id": device.id(), "kind": device.kind(), "memories": memories, "attributes": attributes})
}

/// The value alone, without the name of its variant.
fn untagged(attribute: &Attribute) -> Value {
    match json!(attribute) {
        Value::Object(tagged) => tagged.into_values().next().unwrap_or_default(),
        plain => plain,
    }
}
