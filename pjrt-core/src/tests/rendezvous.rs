//! The capacity of a rendezvous.

use std::time::Duration;

use crate::{ErrorCode, HostArray, Rendezvous};

#[test]
fn a_full_queue_makes_its_sender_wait_and_loses_nothing() {
    let rendezvous = Rendezvous::new().with_capacity(1).with_timeout(Duration::from_secs(60));
    std::thread::scope(|scope| {
        scope.spawn(|| (0..1000).for_each(|value| rendezvous.send("values", HostArray::scalar(value)).unwrap()));
        for value in 0..1000 {
            assert_eq!(rendezvous.recv("values").wait(), Ok(HostArray::scalar(value)));
        }
    });
}

#[test]
fn a_queue_that_nobody_reads_is_bounded_by_default() {
    static MEBIBYTE: [u8; 1 << 20] = [0; 1 << 20];
    let rendezvous = Rendezvous::new().with_timeout(Duration::ZERO);
    let shape = crate::Shape::new(crate::ElementType::U8, [MEBIBYTE.len()]).unwrap();
    let send = |name| rendezvous.send(name, HostArray::from_bytes(shape.clone(), &MEBIBYTE[..]).unwrap());
    for _ in 0..256 {
        send("unread").unwrap();
    }
    let error = send("unread").unwrap_err();
    assert_eq!(error.code(), ErrorCode::ResourceExhausted);
    assert!(error.message().contains("`unread`"), "{error}");
    send("other").unwrap();
    rendezvous.recv("unread").wait().unwrap();
    send("unread").unwrap();
}
