//! Rules A3 and A4: who owns an error, and the function tables of errors and memory spaces.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use pjrt_capi::sys::{self, Span, Struct};

use super::session::{Session, text};
use crate::kit::{carries, equal, eventually, mentions, poison};
use crate::{Context, Stop, Verdict, ensure};

cases! {
    a3_each_query_gives_an_error_of_its_own,
    a3_a_callback_owns_its_error,
    a4_an_error_starts_with_its_function_table,
    a4_a_memory_space_keeps_user_data,
}

/// The ready event of a poisoned buffer.
fn failed_event(session: &Session) -> Verdict<*mut sys::Event> {
    let (gate, buffer) = session.gated()?;
    session.fail(gate, &poison("queried"))?;
    Ok(call!(session, Buffer_ReadyEvent { buffer })?.event)
}

fn a3_each_query_gives_an_error_of_its_own(context: &Context) -> Verdict {
    let session = Session::open(context)?;
    let event = failed_event(&session)?;
    let awaited = session.call_raw(sys::Event_Await { event, ..Default::default() })?;
    let query = || session.call_raw(sys::Event_Error { event, ..Default::default() });
    let (first, second) = (query()?, query()?);
    ensure!(awaited != first && awaited != second && first != second, "two queries gave the same error object");
    call!(session, Event_Destroy { event })?;
    [awaited, first, second]
        .into_iter()
        .try_for_each(|error| carries(session.take(error), &poison("queried"), "a query"))
}

fn a3_a_callback_owns_its_error(context: &Context) -> Verdict {
    static GIVEN: AtomicPtr<sys::Error> = AtomicPtr::new(null_mut());
    unsafe extern "C" fn keep(error: *mut sys::Error, _: *mut c_void) {
        GIVEN.store(error, Ordering::Release);
    }
    let session = Session::open(context)?;
    let event = failed_event(&session)?;
    call!(session, Event_OnReady { event, callback: Some(keep) })?;
    eventually("a callback with an error", || !GIVEN.load(Ordering::Acquire).is_null())?;
    carries(session.finish(event)?, &poison("queried"), "the event")?;
    carries(session.take(GIVEN.swap(null_mut(), Ordering::Acquire)), &poison("queried"), "the callback")
}

fn present<F>(function: Option<F>, name: &str) -> Verdict<F> {
    function.ok_or_else(|| Stop::failed(format_args!("`{name}` is null")))
}

fn a4_an_error_starts_with_its_function_table(context: &Context) -> Verdict {
    unsafe extern "C" fn ignore(_: *const u8, _: usize, _: *const u8, _: usize, _: *mut c_void) {}
    let session = Session::open(context)?.since(112)?;
    let event = failed_event(&session)?;
    let error = session.call_raw(sys::Event_Await { event, ..Default::default() })?;
    call!(session, Event_Destroy { event })?;
    ensure!(!error.is_null(), "a poisoned buffer's event succeeded");
    call!(session, Error_ForEachPayload { error, visitor: Some(ignore) })?;
    // SAFETY: the rule says that the error starts with a table of these functions, and `destroy` is the last call.
    unsafe {
        let table = present((*error).vtable.as_ref(), "vtable")?;
        ensure!(table.struct_size >= sys::Error_FunctionTable::SIZE, "the table has only {} bytes", table.struct_size);
        let mut message = Span::EMPTY;
        present(table.message, "message")?(error, &mut message.start, &mut message.len);
        mentions(&pjrt_core::Error::internal(text(message)?), poison("queried").message())?;
        equal(present(table.get_code, "get_code")?(error), poison("queried").code() as i32, "the code")?;
        present(table.for_each_payload, "for_each_payload")?(error, Some(ignore), null_mut());
        present(table.destroy, "destroy")?(error);
    }
    Ok(())
}

fn a4_a_memory_space_keeps_user_data(context: &Context) -> Verdict {
    static KEYS: [u8; 2] = [0; 2];
    static DESTRUCTIONS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    unsafe extern "C" fn count(counter: *mut c_void) {
        // SAFETY: the data is one of the counters.
        unsafe { &*counter.cast::<AtomicUsize>() }.fetch_add(1, Ordering::AcqRel);
    }
    let key = |index: usize| std::ptr::from_ref(&KEYS[index]).cast::<c_void>();
    let data = |index: usize| std::ptr::from_ref(&DESTRUCTIONS[index]).cast_mut().cast::<c_void>();
    let counts = || DESTRUCTIONS.each_ref().map(|count| count.load(Ordering::Acquire));
    DESTRUCTIONS.iter().for_each(|count| count.store(0, Ordering::Release));
    let session = Session::open(context)?.since(105)?;
    let memory = session.memory;
    // SAFETY: the rule says that the memory space starts with a table of these functions.
    unsafe {
        let table = present((*memory).vtable.as_ref(), "vtable")?;
        let (get, set) =
            (present(table.get_user_data, "get_user_data")?, present(table.set_user_data, "set_user_data")?);
        equal(get(memory, key(0)), null_mut(), "data that was never set")?;
        (0..2).for_each(|index| set(memory, key(index), data(index), Some(count)));
        equal([0, 1].map(|index| get(memory, key(index))), [0, 1].map(data), "the data of the two keys")?;
    }
    equal(counts(), [0, 0], "the number of early destructions")?;
    drop(session);
    equal(counts(), [1, 1], "the number of destructions after the client's")
}
