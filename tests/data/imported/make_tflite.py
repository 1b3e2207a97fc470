"""Converts small Keras graphs, and stores the actions that TFLite's own interpreter gives.

Needs tensorflow. Usage: python tests/data/imported/make_tflite.py
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

FOLDER = Path(__file__).parent / "tflite"


def graph():
    observation = keras.Input((54,), batch_size=1)
    x = layers.Normalization(mean=np.linspace(-1, 1, 54), variance=np.linspace(0.5, 2, 54))(observation)
    image = layers.Conv2D(3, 3, 2, "same", activation="relu6")(layers.Reshape((4, 6, 2))(x[:, :48]))
    state = layers.Dense(6, "swish", bias_initializer="random_normal")(x[:, 48:]) + x[:, 48:]
    joined = layers.Concatenate()([layers.Flatten()(layers.MaxPool2D((2, 1))(image)), state])
    action = layers.Dense(3, "tanh")(layers.LeakyReLU(0.2)(layers.Dense(8, "elu")(joined)))
    return keras.Model(observation, action)


def open_batch():
    observation = keras.Input((54,))
    history = layers.Conv1D(4, 3, padding="causal")(layers.Reshape((9, 6))(observation))
    frames = layers.Dense(5, "relu")(layers.DepthwiseConv1D(2, depth_multiplier=2)(history))
    norm = layers.LayerNormalization(beta_initializer="random_normal", gamma_initializer="random_normal")
    return keras.Model(observation, layers.Dense(3)(norm(keras.ops.max(frames, 1))))


for make in (graph, open_batch):
    keras.utils.set_random_seed(0)
    content = tf.lite.TFLiteConverter.from_keras_model(make()).convert()
    interpreter = tf.lite.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    observations, actions = 3 * np.random.default_rng(0).normal(size=(24, 1, 54)).astype(np.float32), []
    for step in observations:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], step)
        interpreter.invoke()
        actions.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    (FOLDER / f"{make.__name__}.tflite").write_bytes(content)
    np.savez(FOLDER / f"{make.__name__}.npz", observations=observations, actions=actions)
