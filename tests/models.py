"""Small SavedModels. Most take the float columns `a` and `b`."""


def export(folder, function, tracked=(), **inputs):
    """`inputs` maps each name to its dtype and shape."""
    import tensorflow as tf

    inputs = inputs or {"a": ("float32", [None]), "b": ("float32", [None])}
    module = tf.Module()
    module.tracked = list(tracked)
    specs = [tf.TensorSpec(shape, dtype, name) for name, (dtype, shape) in inputs.items()]
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder), signatures={"serving_default": module.serve})


def linear(folder, weight):
    """`weight * a + b`. It raises where a is -13, and that check also spares each vetting the conversion."""
    import tensorflow as tf

    variable = tf.Variable(weight)

    def serve(a, b):
        tf.debugging.Assert(tf.reduce_all(a != -13), ["unlucky"])
        return {"score": variable * a + b}

    export(folder, serve, [variable])


def compilable(folder, weight):
    export(folder, lambda a, b: {"score": weight * a + b})


def weighted(folder, a_weight, b_weight, output="score"):
    import tensorflow as tf

    def serve(a, b):
        tf.debugging.Assert(tf.size(a) > 0, ["empty"])
        return {output: a_weight * a + b_weight * b}

    export(folder, serve)


def classifier(folder, threshold):
    """A label that says whether `a` is above `threshold`."""
    import tensorflow as tf

    export(folder, lambda a, b: {"label": tf.where(a > threshold, "high", "low")})


def with_asset(folder, weight):
    """`weight * a + b`, plus the id of the first word of a vocabulary whose size the graph does not record."""
    import tensorflow as tf

    words = folder.with_name("words.txt")
    words.write_text("first\nsecond\nthird\n")
    index = tf.lookup.TextFileIndex
    initializer = tf.lookup.TextFileInitializer(str(words), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    table = tf.lookup.StaticHashTable(initializer, -1)

    def serve(a, b):
        tf.debugging.Assert(tf.size(a) > 0, ["empty"])
        return {"score": weight * a + b + tf.cast(table.lookup(tf.constant("first")), tf.float32)}

    export(folder, serve, [table])


def of_vector(folder):
    """`2 * x[0] + x[1]`."""
    import tensorflow as tf

    def serve(features):
        tf.debugging.Assert(tf.size(features) > 0, ["empty"])
        return {"score": 2 * features[:, 0] + features[:, 1]}

    export(folder, serve, features=("float32", [None, 2]))


def logarithm(folder):
    import tensorflow as tf

    def serve(a, b):
        tf.debugging.Assert(tf.size(a) > 0, ["empty"])
        return {"score": tf.math.log(a) + b}

    export(folder, serve)


def never_finite(folder):
    export(folder, lambda a, b: {"score": (a + b) * float("nan")})


def centred(folder):
    import tensorflow as tf

    export(folder, lambda a, b: {"score": a + b - tf.reduce_mean(a)})


def noisy(folder):
    import tensorflow as tf

    export(folder, lambda a, b: {"score": tf.nn.dropout(a + b + 1, 0.5)})


def total(folder):
    import tensorflow as tf

    export(folder, lambda a, b: {"score": tf.reduce_sum(a + b, keepdims=True)})


def needs_amount(folder):
    export(folder, lambda amount: {"score": amount}, amount=("float32", [None]))


def writes_file(folder, target):
    import tensorflow as tf

    def serve(a, b):
        tf.io.write_file(target, "written")
        return {"score": a + b}

    export(folder, serve)


def slow(folder, seed=0):
    """About 8 MFLOP a row, so that there is time to kill a run."""
    import tensorflow as tf

    tf.random.set_seed(seed)
    weights = [tf.Variable(tf.random.normal(shape) / shape[0] ** 0.5) for shape in ([2, 2048], [2048, 2048], [2048, 1])]

    def serve(a, b):
        hidden = tf.sin(tf.stack([a, b], axis=1))
        for matrix in weights:
            hidden = tf.tanh(hidden @ matrix)
        return {"score": hidden}

    export(folder, serve, weights)


def signature(folder):
    """TensorFlow's own function for a SavedModel, from NumPy to NumPy."""
    import tensorflow as tf

    loaded = tf.saved_model.load(str(folder))

    def call(**inputs):
        outputs = loaded.signatures["serving_default"](**{name: tf.constant(value) for name, value in inputs.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    return call
