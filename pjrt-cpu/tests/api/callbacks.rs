//! A second release callback must not displace the first, which may own the memory.

use std::sync::mpsc;

use pjrt_core::{DevicePtr, ElementType, HostData, Shape, View};

#[test]
fn every_release_callback_runs_and_the_last_given_is_first() {
    let (client, (sender, order)) = (crate::client(), mpsc::channel());
    let say = |number: u8| {
        let sender = sender.clone();
        move || sender.send(number).unwrap()
    };
    let (shape, memory) = (Shape::new(ElementType::F32, [0]).unwrap(), client.default_memory());

    let data = HostData::borrowed::<f32>(&[]).on_done(say(1)).on_done(say(2));
    client.buffer_from_host(data, &shape, &memory, None).unwrap().ready_event().wait().unwrap();
    assert_eq!(order.iter().take(2).collect::<Vec<_>>(), [2, 1]);

    // SAFETY: the array has no bytes.
    let view = unsafe { View::read_only(DevicePtr::EMPTY, shape, memory) };
    drop(client.create_view(view.on_release(say(3)).on_release(say(4))).unwrap());
    drop(sender);
    assert_eq!(order.iter().collect::<Vec<_>>(), [4, 3]);
}
