//! Graphs made by capturing one stream. Their addresses are fixed, and are checked again at each launch.

use cudarc::driver::sys::{CUresult, CUstreamCaptureMode};

use super::streams::Record;
use super::{Job, Machine, Object};
use crate::Status;

#[derive(Default)]
pub struct Capture {
    pub jobs: Vec<Job>,
    pub is_spoilt: bool,
}

pub struct Executable {
    jobs: Vec<Job>,
    /// Each launch is ordered behind the one before.
    last_launch: Option<Record>,
}

impl Machine {
    pub(super) fn begin_capture(&mut self, stream: usize, mode: CUstreamCaptureMode) -> Status {
        let is_relaxed = mode == CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        require!(is_relaxed, "a capture that is not relaxed forbids calls, and that is not modelled");
        if stream <= 1 {
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        let index = self.stream(stream)?;
        if self.streams[index].capture.is_some() {
            return Err(CUresult::CUDA_ERROR_ILLEGAL_STATE);
        }
        self.streams[index].capture = Some(Capture::default());
        Ok(())
    }

    pub(super) fn end_capture(&mut self, stream: usize) -> Status<usize> {
        let index = self.stream(stream)?;
        match self.streams[index].capture.take() {
            None => Err(CUresult::CUDA_ERROR_ILLEGAL_STATE),
            Some(Capture { is_spoilt: true, .. }) => Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
            Some(Capture { jobs, .. }) => self.create(Object::Graph(jobs)),
        }
    }

    pub(super) fn instantiate(&mut self, graph: usize) -> Status<usize> {
        let Object::Graph(jobs) = self.own_object(graph)? else { violation!("a handle is no graph") };
        let executable = Executable { jobs: jobs.clone(), last_launch: None };
        self.create(Object::Executable(executable))
    }

    pub(super) fn launch_graph(&mut self, executable: usize, stream: usize) -> Status {
        let index = self.stream(stream)?;
        self.end_of(index)?;
        let Executable { jobs, last_launch } = self.executable(executable)?;
        let (jobs, last_launch) = (jobs.clone(), last_launch.clone());
        if let Some(earlier) = last_launch.filter(|earlier| earlier.moment.stream != index) {
            self.wait_for(index, &earlier)?;
        }
        jobs.iter().for_each(|job| self.enqueue(index, job));
        self.executable(executable)?.last_launch = Some(self.end_of(index)?);
        Ok(())
    }

    fn executable(&mut self, id: usize) -> Status<&mut Executable> {
        let Object::Executable(executable) = self.own_object(id)? else { violation!("a handle is no instance") };
        Ok(executable)
    }
}
