//! A backend whose programs work on one `i32`, and which remembers any use of memory that is not allocated.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::backend::{
    Backend, CallSite, CompiledProgram, Fence, Launch, ProgramInfo, RunTime, Transfer, create_client,
};
use crate::sync::{AtomicUsize, Ordering};
use crate::*;

/// Work that is on the fake device's stream.
struct Held {
    after: Vec<Fence>,
    run: Box<dyn FnOnce() + Send>,
    promise: Promise,
}

#[derive(Default)]
struct Books {
    /// Nothing is given back before the end, so no address is used twice.
    blocks: Vec<AlignedVec<u8>>,
    freed: BTreeSet<DevicePtr>,
    faults: Vec<String>,
    endless_launches: usize,
    /// `None` while work is done at once. A fence is an index here, with its event.
    stream: Option<Vec<Option<Held>>>,
}

#[derive(Default)]
pub struct Machine {
    books: Mutex<Books>,
    /// Touched in the middle of all work, which lets loom switch threads there.
    steps: AtomicUsize,
}

impl Machine {
    fn books(&self) -> std::sync::MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    pub fn allocations(&self) -> usize {
        self.books().blocks.len()
    }

    pub fn live_allocations(&self) -> usize {
        let books = self.books();
        books.blocks.len() - books.freed.len()
    }

    /// Those that are running now.
    pub fn endless_launches(&self) -> usize {
        self.books().endless_launches
    }

    pub fn assert_no_fault(&self) {
        let faults = self.books().faults.clone();
        assert!(faults.is_empty(), "{faults:?}");
    }

    /// From now on work is only sequenced, until [`finish`](Self::finish).
    pub fn use_stream(&self) {
        self.books().stream = Some(Vec::new());
    }

    pub fn sequenced(&self) -> usize {
        self.books().stream.as_ref().map_or(0, Vec::len)
    }

    /// Ends one piece of work, after only those that it is fenced behind.
    pub fn finish(&self, index: usize, outcome: Result<()>) {
        let Some(Held { after, run, promise }) = self.books().stream.as_mut().unwrap()[index].take() else { return };
        for (earlier, ended) in after.iter().map(|fence| fence.downcast_ref::<(usize, Event)>().unwrap()) {
            self.finish(*earlier, Ok(()));
            // Another thread may be in the middle of it.
            let _ = ended.wait();
        }
        promise.resolve(outcome.map(|()| run()));
    }

    /// Ends all work, as far out of order as its fences allow.
    pub fn finish_all(&self) {
        (0..self.sequenced()).rev().for_each(|index| self.finish(index, Ok(())));
        self.books().stream = None;
    }

    fn submit(self: &Arc<Self>, used: Vec<DevicePtr>, after: &[Fence], work: impl FnOnce() + Send + 'static) -> Event {
        let machine = self.clone();
        let run = move || {
            machine.steps.fetch_add(1, Ordering::Relaxed);
            work();
            let mut books = machine.books();
            if let Some(address) = used.iter().find(|address| books.freed.contains(address)) {
                books.faults.push(format!("{address:?} was used after it was freed"));
            }
        };
        let Some(index) = self.books().stream.as_mut().map(|stream| (stream.len(), stream.push(None)).0) else {
            run();
            return Event::done();
        };
        let (promise, event) = Event::pending();
        promise.sequence(Fence::new(Arc::new((index, event.clone()))));
        self.books().stream.as_mut().unwrap()[index] =
            Some(Held { after: after.to_vec(), run: Box::new(run), promise });
        event
    }
}

struct Fake(Platform, Arc<Machine>);

// SAFETY: each allocation is a block of its own, and work ends before its event does.
unsafe impl Backend for Fake {
    fn platform(&self) -> &Platform {
        &self.0
    }

    fn allocate(&self, _: usize, bytes: usize) -> Result<DevicePtr> {
        let mut books = self.1.books();
        books.blocks.push(AlignedVec::zeroed(bytes));
        Ok(DevicePtr::new(books.blocks.last_mut().unwrap().as_mut_ptr()))
    }

    unsafe fn free(&self, _: usize, address: DevicePtr, _: usize) {
        let mut books = self.1.books();
        if !books.freed.insert(address) {
            books.faults.push(format!("{address:?} was freed twice"));
        }
    }

    unsafe fn copy(&self, transfer: &Transfer) -> Result<Event> {
        let (source, destination, bytes) = (transfer.source.address, transfer.destination.address, transfer.bytes);
        // SAFETY: the caller passes valid ranges.
        let copy = move || unsafe { source.as_ptr().copy_to_nonoverlapping(destination.as_ptr(), bytes) };
        if transfer.source_is_borrowed {
            copy();
            return Ok(Event::done());
        }
        Ok(self.1.submit(vec![source, destination], &transfer.after, copy))
    }

    fn compile(&self, program: Program<'_>, _: &CompileOptions) -> Result<Box<dyn CompiledProgram>> {
        let name = std::str::from_utf8(program.code).unwrap();
        let &(_, parameters, aliased) = PROGRAMS.iter().find(|(known, ..)| *known == name).unwrap_or(&("", 1, false));
        let scalar = Shape::scalar(ElementType::S32);
        let mut info = ProgramInfo::new(name, vec![scalar.clone(); parameters], vec![scalar]);
        info.aliases.extend(aliased.then_some(Alias { parameter: 0, result: 0 }));
        info.temporary_bytes = if name == "spacious" { ARENA_BYTES } else { 0 };
        info.run_time = RunTime::Fixed;
        match name {
            "looping" => info.run_time = RunTime::Unknown,
            "branching" => {
                info.run_time = RunTime::AtMostCost;
                // A few milliseconds by the estimate, which is most of a second if the ops are scalar.
                info.cost = Cost::new(1 << 27, 0);
            }
            "calling" => info.custom_calls.push(CallSite { target: "anything".into(), ..CallSite::default() }),
            _ => {}
        }
        Ok(Box::new(Sum(info, self.1.clone())))
    }
}

pub const ARENA_BYTES: usize = 4096;
pub const SLOW: Duration = Duration::from_millis(2);

/// Programs whose length depends on their one argument. They are compiled by the tests that use them.
const DATA_DEPENDENT: [&str; 3] = ["looping", "branching", "calling"];
/// With this argument they run until they are stopped.
pub const ENDLESS: i32 = -1;
/// With this one they fail, once another launch is running endlessly.
pub const FAULTY: i32 = -2;

/// Each gives one more than the sum of its arguments: its name, their number, and whether the first is donated.
const PROGRAMS: [(&str, usize, bool); 5] =
    [("next", 1, false), ("increment", 1, true), ("accumulate", 2, true), ("spacious", 1, true), ("slow", 1, false)];

struct Sum(ProgramInfo, Arc<Machine>);

// SAFETY: it reads its scalar arguments and writes its scalar result.
unsafe impl CompiledProgram for Sum {
    fn info(&self) -> &ProgramInfo {
        &self.0
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<Event> {
        let start = Instant::now();
        if self.0.name == "slow" {
            std::thread::sleep(SLOW);
        }
        if DATA_DEPENDENT.contains(&&*self.0.name) {
            // SAFETY: the caller passes the address of a scalar, and these programs are not used with a stream.
            match unsafe { launch.arguments[0].as_ptr().cast::<i32>().read() } {
                ENDLESS => {
                    self.1.books().endless_launches += 1;
                    while launch.check_stop().is_ok() {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    self.1.books().endless_launches -= 1;
                    launch.check_stop()?;
                }
                FAULTY => {
                    eventually(|| self.1.endless_launches() > 0);
                    return Err(Error::internal("fault"));
                }
                _ => {}
            }
        }
        if let Some(recorder) = &launch.recorder {
            recorder.record(0, start..Instant::now(), || KernelDescription::new("sum", &self.0.name, Cost::default()));
        }
        let (arguments, result) = (launch.arguments.clone(), launch.results[0]);
        let used = arguments.iter().copied().chain([result, launch.arena]).collect();
        // SAFETY: the caller passes the addresses of scalars.
        Ok(self.1.submit(used, &launch.after, move || unsafe {
            let sum: i32 = arguments.iter().map(|argument| argument.as_ptr().cast::<i32>().read()).sum();
            result.as_ptr().cast::<i32>().write(sum + 1);
        }))
    }
}

/// A client of the fake backend with its programs. Ready work runs on the calling thread unless a test says otherwise.
pub struct Rig {
    pub client: Arc<dyn Client>,
    pub machine: Arc<Machine>,
    programs: HashMap<&'static str, Box<dyn LoadedExecutable>>,
}

impl Rig {
    pub fn new(settings: &[(&str, usize)]) -> Self {
        Self::with_devices(1, settings)
    }

    pub fn with_devices(count: usize, settings: &[(&str, usize)]) -> Self {
        Self::build(count, settings.iter().fold(ClientOptions::new(), |options, (key, value)| options.with(key, value)))
    }

    pub fn with_options(settings: ClientOptions) -> Self {
        Self::build(1, settings)
    }

    fn build(count: usize, settings: ClientOptions) -> Self {
        let device = |id| DeviceDescription { is_cpu: true, ..DeviceDescription::new(id, "fake") };
        let memory = |id| {
            let plain = MemoryDescription::new(id, MemoryKind::DEVICE, id);
            MemoryDescription { host_accessible: true, dlpack_device: Some((1, 0)), ..plain }
        };
        let platform = Platform::new("fake", "1", (0..count).map(device).collect(), (0..count).map(memory).collect());
        let machine = Arc::<Machine>::default();
        let backend = Fake(platform.unwrap(), machine.clone());
        let defaults =
            ClientOptions::new().without_environment().with("inline_micros", u32::MAX).with("worker_threads", 2);
        let options = settings.iter().fold(defaults, |options, (key, value)| options.with(key, value));
        let client = create_client(Arc::new(backend), &options).unwrap();
        let programs = PROGRAMS.iter().map(|&(name, ..)| (name, client.compile_mlir(name).unwrap())).collect();
        Self { client, machine, programs }
    }

    pub fn scalar(&self, value: i32) -> Box<dyn Buffer> {
        self.client.upload(&[value], []).unwrap()
    }

    /// A scalar that is not ready until the closure gives it a value.
    pub fn gate(&self) -> (Box<dyn Buffer>, impl FnOnce(i32) + Send + use<>) {
        let (shape, memory) = (Shape::scalar(ElementType::S32), self.client.default_memory());
        let manager = self.client.create_transfer_manager(&[shape], &memory).unwrap();
        let buffer = manager.retrieve_buffer(0).unwrap();
        (buffer, move |value| manager.transfer_array(0, HostData::borrowed(&[value])).unwrap())
    }

    pub fn run(&self, program: &str, arguments: &[&dyn Buffer]) -> Result<Box<dyn Buffer>> {
        self.run_with(program, arguments, &ExecuteOptions::default())
    }

    pub fn run_with(&self, name: &str, arguments: &[&dyn Buffer], options: &ExecuteOptions) -> Result<Box<dyn Buffer>> {
        Ok(self.programs[name].execute(&[arguments], options)?.remove(0).buffers.remove(0))
    }

    pub fn stats(&self) -> MemoryStats {
        self.client.memory_stats(&self.client.default_memory()).unwrap()
    }
}

pub fn value_of(buffer: &dyn Buffer) -> i32 {
    buffer.to_vec::<i32>().wait().unwrap()[0]
}

pub fn address_of(buffer: &dyn Buffer) -> DevicePtr {
    buffer.external_reference().unwrap().address()
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "the condition never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}
