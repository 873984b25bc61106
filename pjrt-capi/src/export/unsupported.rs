//! The functions that core has no counterpart of. Each gives UNIMPLEMENTED with its name.

use pjrt_core::{Error, Result};

use super::entry::Serve;
use crate::sys;

macro_rules! unsupported {
    ($($function:ident)*) => {$(impl Serve for sys::$function {})*};
}

// Compiling for devices that are not there.
unsupported! {
    Client_TopologyDescription Compile Layouts_PJRT_Topology_GetDefaultLayout TopologyDescription_Attributes
    TopologyDescription_Create TopologyDescription_Deserialize TopologyDescription_Fingerprint
    TopologyDescription_GetDeviceDescriptions TopologyDescription_GetMemorySpaceKindIds
    TopologyDescription_MakeCanonicalShapeForMemorySpace TopologyDescription_PlatformName
    TopologyDescription_PlatformVersion TopologyDescription_Serialize
}

unsupported! {
    Buffer_Bitcast Client_CreateAliasBuffer Client_DmaMap Client_DmaUnmap Client_FulfillAliasBuffer
    Device_ClearMemoryStats Device_CreateAsyncTrackingEvent Executable_ParameterMemoryKinds
    Get_Stream_For_External_Ready_Events
}

/// Nothing makes these objects, so only null can be destroyed.
macro_rules! destroy_only_null {
    ($($function:ident.$object:ident)*) => {$(
        impl Serve for sys::$function {
            unsafe fn serve(&mut self) -> Result<()> {
                if self.$object.is_null() {
                    return Ok(());
                }
                Err(Error::invalid_argument(concat!("this plugin did not make that ", stringify!($object))))
            }
        }
    )*};
}

destroy_only_null!(AsyncTrackingEvent_Destroy.event TopologyDescription_Destroy.topology);
