"""A text classifier from GluonNLP's parts, for the function interface."""

import json
from pathlib import Path

import gluonnlp as nlp
import mxnet as mx


def network(vocabulary):
    net = mx.gluon.nn.Sequential()
    net.add(mx.gluon.nn.Embedding(len(vocabulary), 8), nlp.model.Highway(8, 1))
    net.add(mx.gluon.nn.Dense(2))
    return net


def encode(texts, vocabulary):
    tokenize = nlp.data.BERTTokenizer(vocabulary)  # gluonnlp's compiled part
    pad = nlp.data.PadSequence(6, pad_val=vocabulary[vocabulary.padding_token])
    return mx.nd.array([pad(vocabulary[tokenize(text)]) for text in texts])


def train():
    mx.random.seed(0)
    words = ["a", "film", "was", "it", "good", "bad", "##ly", "very", "act", "##ed"]
    vocabulary = nlp.vocab.BERTVocab(nlp.data.count_tokens(words))
    texts = ["A good film", "It was badly acted", "Very good", "A very bad film"]
    tokens, labels = encode(texts, vocabulary), mx.nd.array([1, 0, 1, 0])
    net = network(vocabulary)
    net.initialize(mx.init.Xavier())
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1})
    for _ in range(30):
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCELoss()(net(tokens), labels)
        loss.backward()
        trainer.step(len(labels))
    return net, vocabulary


def save(model, model_dir):
    net, vocabulary = model
    net.save_parameters(f"{model_dir}/net.params")
    Path(model_dir, "vocabulary.json").write_text(vocabulary.to_json())


def model_fn(model_dir):
    vocabulary = nlp.vocab.BERTVocab.from_json(Path(model_dir, "vocabulary.json").read_text())
    net = network(vocabulary)
    net.load_parameters(f"{model_dir}/net.params")
    return net, vocabulary


def transform_fn(model, body, content_type, accept):
    net, vocabulary = model
    classes = net(encode(json.loads(body), vocabulary)).argmax(axis=1)
    return json.dumps(classes.asnumpy().tolist()), accept
