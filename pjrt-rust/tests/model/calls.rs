//! Calls, and what their executables share.

use pjrt_rust::{Buffer, ElementType, ExecuteOptions, Export, HostArray, Model, ModelOptions, Shape, Weights};

use crate::{assert_invalid, assert_matches_jax, client, export, mlp, mlp_input, mlp_weights};

#[test]
fn the_cache_keeps_the_most_recently_used() {
    let client = client();
    let options = ModelOptions::default().with_cache_capacity(2);
    let model = Model::with_options(&client, export("mlp.jax"), mlp_weights(), options).unwrap();
    let prepare = |batch| model.prepare(&[Shape::new(ElementType::F32, [batch, 4]).unwrap()]).unwrap();
    let one = prepare(1);
    let two = prepare(2);
    for batch in [1, 37, 1, 5] {
        assert_matches_jax(&model.run(&[&mlp_input(&client, batch)]).unwrap(), batch);
        model.run(&[&mlp_input(&client, 0)]).unwrap_err();
    }
    assert_eq!(model.cached_executables(), 2);
    assert!(std::sync::Arc::ptr_eq(&one, &prepare(1)));
    assert!(!std::sync::Arc::ptr_eq(&two, &prepare(2)));
}

#[test]
fn bad_inputs_are_named() {
    let client = client();
    let model = mlp(&client);
    let x = mlp_input(&client, 2);
    let wide = client.upload(&[0f32; 10], [2, 5]).unwrap();
    assert_invalid(model.run(&[]).unwrap_err(), "`mlp` takes 1 inputs (x: (batch)x4xf32), but got 0");
    assert_invalid(model.run(&[&wide]).unwrap_err(), "the input `x`: expected (batch)x4xf32, but got 2x5xf32");
    let empty = model.run(&[&mlp_input(&client, 0)]).unwrap_err();
    assert_invalid(empty, "Expected value >= 1 for dimension variable 'batch'");
    assert_invalid(
        model.inputs_by_name(&[("xs", &x)]).unwrap_err(),
        "no input `xs`; the nearest name that exists is `x`",
    );
    assert_invalid(model.inputs_by_name(&[]).unwrap_err(), "the input `x` is missing");
    let results = model.run(&model.inputs_by_name(&[("x", &x)]).unwrap()).unwrap();
    assert_invalid(results.get("logit").unwrap_err(), "no result `logit`; the nearest name that exists is `logits`");
}

#[test]
fn without_weights_every_leaf_is_an_input_and_an_unused_one_may_be_left_out() {
    let client = client();
    let model = Model::new(&client, export("mlp_fixed.jax"), Weights::new()).unwrap();
    let weights = mlp_weights();
    let x = mlp_input(&client, 2);
    let upload =
        |leaf: &pjrt_rust::Leaf| weights.upload(&leaf.path, &leaf.fixed_shape().unwrap(), &*client, model.memory());
    let buffers: Vec<_> = model.inputs()[..26].iter().map(|leaf| upload(leaf).unwrap()).collect();
    for count in [26, 25] {
        let inputs: Vec<&dyn Buffer> = buffers[..count].iter().chain([&x]).map(|buffer| &**buffer).collect();
        assert_matches_jax(&model.run(&inputs).unwrap(), 2);
    }
}

/// The export gives `x @ (w + down @ up) + x @ TABLE + x @ (w / batch)` and `2 * w`, and donates all of its arguments.
#[test]
fn weights_are_folded_once_for_all_shapes_and_never_donated() {
    const MATRIX_BYTES: usize = 32 * 32 * 4;
    let mut weights = Weights::new();
    weights.insert("w", HostArray::new([8f32; 1024], [32, 32]).unwrap());
    weights.insert("down", HostArray::new([2f32; 64], [32, 2]).unwrap());
    weights.insert("up", HostArray::new([3f32; 64], [2, 32]).unwrap());
    let mut flops = Vec::new();
    for options in [ModelOptions::default(), ModelOptions::default().without_folding()] {
        let client = client();
        let model = Model::with_options(&client, export("adapter.jax"), weights.clone(), options).unwrap();
        let mut memory_in_use = Vec::new();
        for batch in [1, 2, 4, 8] {
            let x = client.upload(&vec![1f32; 32 * batch], [batch, 32]).unwrap();
            let keeping = ExecuteOptions::default().with_non_donatable([0]);
            model.run_with(&[&x], &keeping).unwrap().done().wait().unwrap();
            let results = model.run(&[&x]).unwrap();
            assert!(x.is_deleted());
            let table = |column: usize| (0..32).map(|row| (32 * row + column) % 7).sum::<usize>();
            let expected: Vec<f32> = (0..32 * batch).map(|i| (32 * (20 + 8 / batch) + table(i % 32)) as f32).collect();
            assert_eq!(results[0].to_vec::<f32>().wait().unwrap(), expected);
            assert_eq!(results[1].to_vec::<f32>().wait().unwrap(), [16.; 1024]);
            results.done().wait().unwrap();
            drop(results);
            memory_in_use.push(client.memory_stats(model.memory()).unwrap().bytes_in_use);
        }
        assert!(memory_in_use[3] < memory_in_use[0] + MATRIX_BYTES, "{memory_in_use:?}");
        let prepared = model.prepare(&[Shape::new(ElementType::F32, [1, 32]).unwrap()]).unwrap();
        assert!(prepared.executable().serialize().unwrap().len() < MATRIX_BYTES, "the table is not compiled in");
        flops.push(prepared.executable().cost().unwrap().flops);
    }
    let merging = 2 * 32 * 32;
    assert!(flops[0] + merging <= flops[1], "{flops:?}");
}

#[test]
fn a_plain_module_with_dynamic_shapes_is_a_model_too() {
    let text = "func.func @main(%x: tensor<*xf32>) -> tensor<*xf32> {
      %y = stablehlo.add %x, %x : tensor<*xf32>
      return %y : tensor<*xf32>
    }";
    let client = client();
    let model =
        Model::new(&client, Export::from_bytes(text.as_bytes(), "double.mlir").unwrap(), Weights::new()).unwrap();
    for dims in [&[2][..], &[1, 2]] {
        let results = model.run(&[&client.upload(&[1f32, 2.], dims).unwrap()]).unwrap();
        let result = results.get("result").unwrap();
        assert_eq!((result.shape().dims(), result.to_vec::<f32>().wait().unwrap()), (dims, vec![2., 4.]));
    }
}
