"""Exports tiny networks from Keras, through tf2onnx, and Keras's own answers.

Run it in this folder. NAME.f32 holds two samples and then their outputs, as little-endian floats.
"""

from pathlib import Path

import keras
import numpy as np
from keras import layers


def unet() -> keras.Model:
    x = keras.Input((12, 8, 1))
    top = layers.Conv2D(4, 3, padding="same", activation="relu")(
        layers.Rescaling(2, -1)(x)
    )
    top = layers.BatchNormalization()(top)
    middle = layers.Conv2D(5, 3, padding="same")(layers.MaxPooling2D()(top))
    y = layers.Conv2D(6, 5, strides=2, padding="same")(layers.LeakyReLU(0.2)(middle))
    y = layers.Dropout(0.3)(layers.ReLU()(y))
    y = layers.Conv2DTranspose(5, 3, strides=2, padding="same")(y)
    y = layers.LeakyReLU(0.2)(layers.Concatenate()([middle, y]))
    y = layers.Concatenate()([top, layers.UpSampling2D()(y)])
    y = layers.Conv2D(3, 3, activation="tanh")(layers.ZeroPadding2D(2)(y))
    return keras.Model(x, layers.Conv2D(2, 1)(layers.Cropping2D(1)(y)))


def mlp() -> keras.Model:
    normalise = layers.Rescaling(0.5, -1)
    hidden = [
        layers.Dense(8, "tanh"),
        layers.BatchNormalization(),
        layers.Dense(5, "relu"),
    ]
    return keras.Sequential([keras.Input((6,)), normalise, *hidden, layers.Dense(2)])


def export(name: str, model: keras.Model) -> None:
    random = np.random.default_rng(0)
    # Biases start at zero, and the exporter would drop them.
    model.set_weights([w + random.normal(0, 0.1, w.shape) for w in model.get_weights()])
    x = random.standard_normal((2, *model.input_shape[1:]), np.float32)
    values = np.concatenate([x.ravel(), model(x).numpy().ravel()])
    model.export(f"{name}.onnx", format="onnx")
    Path(f"{name}.f32").write_bytes(values.astype("<f4").tobytes())


keras.utils.set_random_seed(0)
export("keras-unet", unet())
export("keras-mlp", mlp())
