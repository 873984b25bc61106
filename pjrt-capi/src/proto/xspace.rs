//! `XSpace`, the profile of TSL's `xplane.proto`: planes hold lines, and lines hold events.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use pjrt_core::{Attribute, Captured, Label, Span};
use prost::Message;

/// XLA merges the planes of this name, so our lines appear beside those of the framework's threads.
const HOST_PLANE: &str = "/host:CPU";
/// The framework's lines have the ids of its threads, which Linux keeps far below these. Viewers keep only 32 bits.
const FIRST_THREAD_LINE: i64 = 0x5200_0000;
const FIRST_DEVICE_LINE: i64 = 0x5300_0000;
const NOTICE_LINE: i64 = 0x5400_0000;

#[derive(Message)]
struct XSpace {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<XPlane>,
}

#[derive(Message)]
struct XPlane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<XLine>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_metadata: BTreeMap<i64, Metadata>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_metadata: BTreeMap<i64, Metadata>,
}

/// `XEventMetadata` or `XStatMetadata`.
#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct XLine {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    /// Since the Unix epoch.
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    /// Each `XEvent` is an encoded [`EventKind`] followed by an [`EventTime`], so a kernel's details are encoded once.
    #[prost(bytes = "vec", repeated, tag = "4")]
    events: Vec<Vec<u8>>,
}

#[derive(Message)]
struct EventKind {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<XStat>,
}

#[derive(Message)]
struct EventTime {
    #[prost(int64, optional, tag = "2")]
    offset_ps: Option<i64>,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
}

#[derive(Message)]
struct XStat {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(int64, optional, tag = "4")]
    int64_value: Option<i64>,
    /// A text, as the id of the stat that has it for a name.
    #[prost(uint64, optional, tag = "7")]
    ref_value: Option<u64>,
}

/// Gives each distinct name an id, from 1.
#[derive(Default)]
struct Names(HashMap<String, i64>);

impl Names {
    fn id(&mut self, name: &str) -> i64 {
        let next = self.0.len() as i64 + 1;
        *self.0.entry(name.to_owned()).or_insert(next)
    }

    fn into_metadata(self) -> BTreeMap<i64, Metadata> {
        self.0.into_iter().map(|(name, id)| (id, Metadata { id, name })).collect()
    }
}

struct PlaneBuilder {
    start: Instant,
    /// `start`, since the Unix epoch.
    start_ns: i64,
    lines: BTreeMap<i64, XLine>,
    /// When the last event of each line of device work ends. Events of one line must not overlap.
    device_line_ends: Vec<Instant>,
    event_names: Names,
    stat_names: Names,
}

impl PlaneBuilder {
    fn new(start: Instant) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(start.elapsed());
        Self {
            start,
            start_ns: since_epoch.as_nanos() as i64,
            lines: BTreeMap::new(),
            device_line_ends: Vec::new(),
            event_names: Names::default(),
            stat_names: Names::default(),
        }
    }

    fn kind(&mut self, label: &Label) -> Vec<u8> {
        let mut name = label.name.clone();
        let mut stats = Vec::new();
        for (key, value) in &label.details {
            let mut stat = XStat { metadata_id: self.stat_names.id(key), ..XStat::default() };
            match value {
                &Attribute::Int(number) => stat.int64_value = Some(number),
                other => stat.ref_value = Some(self.stat_names.id(&other.to_string()) as u64),
            }
            stats.push(stat);
            // A viewer shows little more than an event's name, so that starts with the user's own.
            if let ("scope", Attribute::String(scope)) = (*key, value) {
                name = format!("{scope}: {name}");
            }
        }
        EventKind { metadata_id: self.event_names.id(&name), stats }.encode_to_vec()
    }

    /// The line of a span's thread, or else the first line of device work that is free by then.
    fn line_of(&mut self, span: &Span) -> i64 {
        if let Some(thread) = &span.thread {
            return self.line(FIRST_THREAD_LINE + thread.number as i64, &thread.name);
        }
        let ends = &mut self.device_line_ends;
        let free = ends.iter().position(|&end| end <= span.time.start).unwrap_or(ends.len());
        if free == ends.len() {
            ends.push(span.time.end);
        }
        ends[free] = span.time.end;
        self.line(FIRST_DEVICE_LINE + free as i64, "device")
    }

    fn line(&mut self, id: i64, name: &str) -> i64 {
        let timestamp_ns = self.start_ns;
        let new = || XLine { id, name: format!("PJRT {name}"), timestamp_ns, events: Vec::new() };
        self.lines.entry(id).or_insert_with(new).id
    }

    fn add(&mut self, line: i64, kind: &[u8], time: &Range<Instant>) {
        let offset_ps = Some(picoseconds(time.start - self.start));
        let time = EventTime { offset_ps, duration_ps: picoseconds(time.end - time.start) };
        self.lines.entry(line).or_default().events.push([kind, &time.encode_to_vec()].concat());
    }

    fn finish(self) -> XPlane {
        XPlane {
            name: HOST_PLANE.to_owned(),
            lines: self.lines.into_values().collect(),
            event_metadata: self.event_names.into_metadata(),
            stat_metadata: self.stat_names.into_metadata(),
        }
    }
}

fn picoseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos() * 1000).unwrap_or(i64::MAX)
}

/// One plane with all the spans, or no bytes if there are none.
pub fn encode_xspace(captured: &Captured) -> Vec<u8> {
    let mut spans: Vec<&Span> = captured.spans.iter().collect();
    spans.sort_by_key(|span| span.time.start);
    let (Some(first), Some(last)) = (spans.first(), captured.spans.last()) else { return Vec::new() };
    let mut plane = PlaneBuilder::new(first.time.start);
    let mut kinds = HashMap::new();
    for span in &spans {
        let kind = kinds.entry(Arc::as_ptr(&span.label)).or_insert_with(|| plane.kind(&span.label));
        let line = plane.line_of(span);
        plane.add(line, kind, &span.time);
    }
    // XLA takes only the planes of a plugin's profile, and would lose one of its warnings.
    if captured.dropped > 0 {
        let notice = format!("the profile is full: {} later spans were dropped", captured.dropped);
        let kind = EventKind { metadata_id: plane.event_names.id(&notice), stats: Vec::new() };
        let line = plane.line(NOTICE_LINE, "notices");
        plane.add(line, &kind.encode_to_vec(), &(last.time.end..Instant::now()));
    }
    XSpace { planes: vec![plane.finish()] }.encode_to_vec()
}
