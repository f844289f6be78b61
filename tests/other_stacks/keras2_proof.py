"""The proof of cuDNN on Keras 2, in both directions. Run by `tox -e tf23`, on Python 3.8."""

import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

sys.path.insert(0, str(Path(__file__).parents[2]))
from repro.worker.frameworks.tensorflow import proof as tensorflow_proof
from repro.worker.frameworks.tensorflow.train import Trainer
from repro.worker.job import Job, Layer, Model
from repro.worker.protocol import Order
from repro.worker.training.reporter import Reporter

LAYERS = Layer("lstm", 4, "tanh", bidirectional=True), Layer("dense", 1)
MODEL = Model(LAYERS, seq_length=5, features=3, batch_size=2, steps=1)


def train(cudnn):
    job = Job("tensorflow", MODEL, "cpu", cudnn=cudnn)
    trainer = Trainer(job, Reporter(Order(job), len))
    trainer.run_epoch(range(1))
    return trainer


def traced_step(trainer):
    return trainer._function.get_concrete_function(iter(trainer._dataset(range(1), False)))


def as_grappler_would_run_it_on_a_gpu(step):
    graph = tf.compat.v1.train.export_meta_graph(
        graph_def=step.graph.as_graph_def(), graph=step.graph
    )
    for node in graph.graph_def.node:
        node.device = "/job:localhost/replica:0/task:0/device:GPU:0"
    fetches = [*step.graph.control_outputs, *(output.op for output in step.outputs)]
    graph.collection_def["train_op"].node_list.value.extend(op.name for op in fetches)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    metadata = tf.compat.v1.RunMetadata()
    metadata.function_graphs.add().partition_graphs.append(
        tf_optimizer.OptimizeGraph(config, graph)
    )
    return metadata


def counts(trainer):
    proof = trainer.trace.proof(trainer.network)
    return proof.forward, proof.backward


trainer = train(cudnn=True)
library = traced_step(trainer).graph.as_graph_def().library.function
assert any(node.op == "CudnnRNN" for function in library for node in function.node_def)
assert "ResourceApplyAdam" in trainer.trace._operations, "the executed graph was not seen"
assert counts(trainer) == (0, 0), "operations that were only traced must prove nothing"

for cudnn, expected in [(True, (2, 2)), (False, (0, 0))]:
    trainer = train(cudnn)
    metadata = as_grappler_would_run_it_on_a_gpu(traced_step(trainer))
    trainer.trace._operations = tensorflow_proof.executed_operations(metadata)
    assert counts(trainer) == expected, counts(trainer)
print("Keras 2: the proof is false on a CPU, true on a GPU's graph, and false with cuDNN off")
