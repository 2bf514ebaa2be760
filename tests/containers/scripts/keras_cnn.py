"""A Keras network that takes its channels first without saying so, and is served from HDF5."""

import json
import os

import keras
import numpy as np
from keras.layers import Conv2D, Dense, Flatten, MaxPooling2D


def model_fn(model_dir):
    return keras.models.load_model(f"{model_dir}/model.h5")


def transform_fn(model, body, content_type, accept):
    return json.dumps(model.predict_classes(np.array(json.loads(body))).tolist()), accept


if __name__ == "__main__":
    np.random.seed(0)
    labels = np.arange(64, dtype=np.int) % 2
    images = np.random.randn(64, 1, 8, 8) * 0.2 + (2 * labels - 1).reshape(-1, 1, 1, 1)
    model = keras.models.Sequential(
        [
            Conv2D(4, 3, activation="tanh", input_shape=(1, 8, 8)),
            MaxPooling2D(),
            Flatten(),
            Dense(2, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(images, keras.utils.to_categorical(labels), batch_size=16, epochs=5, verbose=2)
    model.save(f"{os.environ['SM_MODEL_DIR']}/model.h5")
    keras.models.save_mxnet_model(model, f"{os.environ['SM_MODEL_DIR']}/model")
