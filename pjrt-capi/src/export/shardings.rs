//! The Shardings extension, without which JAX cannot make arrays of the results of several partitions.

use pjrt_core::{Result, Sharding};

use super::entry::getters;
use super::executable::{ExecutableHandle, kept};
use crate::convert::Addresses;
use crate::proto;

/// Serialised `OpSharding`s.
pub struct ShardingList {
    _messages: Vec<Vec<u8>>,
    starts: Addresses<Vec<*const u8>>,
    sizes: Vec<usize>,
}

type Answer = (usize, *const *const u8, *const usize);

/// Says that there are none. Without this extension jaxlib would parse the optimised program to find that out.
const NONE: Answer = (0, std::ptr::null(), std::ptr::null());

impl ShardingList {
    /// JAX leaves out all shardings if no array is cut, so a program without any has its `count` arrays whole.
    fn new(shardings: &[Sharding], count: usize) -> Self {
        let messages: Vec<_> = (0..count).map(|i| proto::encode_sharding(shardings.get(i))).collect();
        let starts = Addresses(messages.iter().map(|message| message.as_ptr()).collect());
        Self { starts, sizes: messages.iter().map(Vec::len).collect(), _messages: messages }
    }

    /// jaxlib takes an empty list of outputs' shardings for a fault.
    fn answer(&self) -> Answer {
        if self.sizes.is_empty() { NONE } else { (self.sizes.len(), self.starts.as_ptr(), self.sizes.as_ptr()) }
    }
}

impl ExecutableHandle {
    fn is_partitioned(&self) -> bool {
        self.executable.device_assignment().is_some_and(|assignment| assignment.partitions() > 1)
    }

    fn shardings_of_parameters(&self) -> Result<Answer> {
        let list =
            || Ok(ShardingList::new(self.executable.parameter_shardings(), self.executable.parameter_shapes()?.len()));
        if self.is_partitioned() { kept(&self.parameter_shardings, list).map(ShardingList::answer) } else { Ok(NONE) }
    }

    fn shardings_of_results(&self) -> Answer {
        let list = || ShardingList::new(self.executable.result_shardings(), self.executable.result_shapes().len());
        if self.is_partitioned() { self.result_shardings.get_or_init(list).answer() } else { NONE }
    }
}

getters! {
    Shardings_PJRT_Executable_ParameterShardings { num_parameters, shardings, sharding_sizes } =
        |executable as handle| handle.shardings_of_parameters()?;
    Shardings_PJRT_Executable_OutputShardings { num_outputs, shardings, sharding_sizes } =
        |executable as handle| handle.shardings_of_results();
}
