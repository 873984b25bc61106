//! Group A, and the clauses of other groups that only a C caller can reach.
//!
//! These cases call the table as a framework does. Every pointer that they pass is null or valid, so a subject that
//! follows the header is not misused, and one that crashes fails its case alone.

/// Calls a function with these arguments and zero for the others, and gives them all back.
macro_rules! call {
    ($session:expr, $function:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $session.call(pjrt_capi::sys::$function { $($field $(: $value)?,)* ..Default::default() })
    };
}

mod arguments;
mod callbacks;
mod errors;
mod lifetimes;
mod other_groups;
mod session;
mod table;

pub fn cases() -> Vec<crate::Case> {
    let modules =
        [table::cases, arguments::cases, errors::cases, lifetimes::cases, callbacks::cases, other_groups::cases];
    modules.into_iter().flat_map(|cases| cases()).collect()
}
