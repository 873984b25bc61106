//! Graphs that are chains of nodes, and the capture of one stream. A graph's addresses are checked at each launch.

use std::cell::Cell;

use cudarc::driver::sys::{CUresult, CUstreamCaptureMode as Mode};

use super::streams::Record;
use super::{Job, Machine, Object};
use crate::{Status, control};

thread_local! {
    static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

pub fn exchange_thread_mode(mode: Mode) -> Mode {
    THREAD_MODE.replace(mode)
}

pub struct Capture {
    pub jobs: Vec<Job>,
    pub is_spoilt: bool,
    is_global: bool,
}

/// A kernel, or a child graph.
#[derive(Clone)]
pub struct Node {
    id: usize,
    is_child: bool,
    jobs: Vec<Job>,
}

pub struct Executable {
    template: usize,
    nodes: Vec<Node>,
    /// Each launch is ordered behind the one before.
    last_launch: Option<Record>,
}

impl Machine {
    /// While any thread captures in the global mode, a thread in that mode may not wait, allocate or free. Trying
    /// spoils the capture.
    pub(super) fn check_unsafe_call(&mut self) -> Status {
        if THREAD_MODE.get() != Mode::CU_STREAM_CAPTURE_MODE_GLOBAL {
            return Ok(());
        }
        let mut outcome = Ok(());
        for capture in self.streams.iter_mut().filter_map(|stream| stream.capture.as_mut()) {
            if capture.is_global {
                capture.is_spoilt = true;
                outcome = Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        outcome
    }

    pub fn is_capturing(&mut self, stream: usize) -> Status<bool> {
        let index = self.stream(stream)?;
        Ok(self.streams[index].capture.is_some())
    }

    pub(super) fn begin_capture(&mut self, stream: usize, mode: Mode) -> Status {
        require!(mode != Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "{mode:?} is not modelled");
        if stream <= 1 {
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        if self.is_capturing(stream)? {
            return Err(CUresult::CUDA_ERROR_ILLEGAL_STATE);
        }
        let index = self.stream(stream)?;
        let is_global = mode == Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        self.streams[index].capture = Some(Capture { jobs: Vec::new(), is_spoilt: false, is_global });
        Ok(())
    }

    pub(super) fn end_capture(&mut self, stream: usize) -> Status<usize> {
        let index = self.stream(stream)?;
        match self.streams[index].capture.take() {
            None => Err(CUresult::CUDA_ERROR_ILLEGAL_STATE),
            Some(Capture { is_spoilt: true, .. }) => Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
            Some(Capture { jobs, .. }) => {
                control::update("most captured at once", |most| most.max(jobs.len() as u64));
                let nodes = jobs.into_iter().map(|job| self.node(false, vec![job])).collect();
                self.create(Object::Graph(nodes))
            }
        }
    }

    fn node(&mut self, is_child: bool, jobs: Vec<Job>) -> Node {
        Node { id: self.new_handle(), is_child, jobs }
    }

    fn nodes(&mut self, graph: usize) -> Status<&mut Vec<Node>> {
        let Object::Graph(nodes) = self.own_object(graph)? else { violation!("a handle is no graph") };
        Ok(nodes)
    }

    pub(super) fn jobs_of(&mut self, graph: usize) -> Status<Vec<Job>> {
        Ok(self.nodes(graph)?.iter().flat_map(|node| node.jobs.clone()).collect())
    }

    pub(super) fn add_node(&mut self, graph: usize, after: &[usize], is_child: bool, jobs: Vec<Job>) -> Status<usize> {
        let node = self.node(is_child, jobs);
        let id = node.id;
        let nodes = self.nodes(graph)?;
        require!(after == nodes.last().map(|last| last.id).as_slice(), "a node does not depend on the one before it");
        nodes.push(node);
        Ok(id)
    }

    pub(super) fn instantiate(&mut self, template: usize) -> Status<usize> {
        let executable = Executable { template, nodes: self.nodes(template)?.clone(), last_launch: None };
        self.create(Object::Executable(executable))
    }

    /// Launches that are on a stream already keep the old node.
    pub(super) fn replace_node(&mut self, executable: usize, id: usize, is_child: bool, jobs: Vec<Job>) -> Status {
        let template = self.executable(executable)?.template;
        require!(self.objects.contains_key(&template), "a node of a destroyed graph was named");
        let node = self.executable(executable)?.nodes.iter_mut().find(|node| node.id == id);
        let node = node.filter(|node| node.is_child == is_child && node.jobs.len() == jobs.len());
        node.ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?.jobs = jobs;
        Ok(())
    }

    pub(super) fn launch_graph(&mut self, executable: usize, stream: usize) -> Status {
        let index = self.stream(stream)?;
        self.end_of(index)?;
        let Executable { nodes, last_launch, .. } = self.executable(executable)?;
        let nodes = nodes.clone();
        if let Some(earlier) = last_launch.clone().filter(|earlier| earlier.moment.stream != index) {
            self.wait_for(index, &earlier)?;
        }
        for job in nodes.iter().flat_map(|node| &node.jobs) {
            self.enqueue(index, job);
        }
        self.executable(executable)?.last_launch = Some(self.end_of(index)?);
        Ok(())
    }

    fn executable(&mut self, id: usize) -> Status<&mut Executable> {
        let Object::Executable(executable) = self.own_object(id)? else { violation!("a handle is no instance") };
        Ok(executable)
    }
}
