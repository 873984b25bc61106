//! The arguments of the functions on the plugin itself, errors and events.

use super::*;

functions! {
    Error_Destroy { error: *mut Error }
    Error_Message { error: *const Error, message & message_size: Span<u8> }
    Error_GetCode { error: *const Error, code: i32 }
    Error_ForEachPayload { error: *const Error, visitor: Option<PayloadVisitor>, user_arg: *mut c_void }
    Plugin_Initialize {}
    Plugin_Attributes { attributes & num_attributes: Span<NamedValue> }
    Event_Destroy { event: *mut Event }
    Event_IsReady { event: *mut Event, is_ready: Bool }
    Event_Error { event: *mut Event }
    Event_Await { event: *mut Event }
    Event_OnReady { event: *mut Event, callback: Option<OnReadyCallback>, user_arg: *mut c_void }
    Event_Create { event: *mut Event }
    Event_Set { event: *mut Event, error_code: i32, error_message & error_message_size: Span<u8> }
}
