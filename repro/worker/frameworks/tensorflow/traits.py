from ..traits import Traits

TENSORFLOW = Traits(
    lacks={
        "fused stack": "Keras cannot fuse several layers into one call",
        "projection": "Keras has no LSTM with projections",
        "memory growth with a limit": "TensorFlow cannot combine memory growth with a limit",
    },
    lacks_in_cudnn={
        **dict.fromkeys(
            ["simple rnn", "relu with gates"],
            "Keras has no cuDNN path for a simple RNN or a relu activation",
        ),
        "recurrent dropout": "Keras has no cuDNN path for recurrent dropout",
    },
    variables={"KERAS_BACKEND": "tensorflow"},  # whatever the user's keras.json says
    uses_keras=True,
    title="TensorFlow",
    describes_itself=(
        "-c",
        "import platform, sys, tensorflow as tf;"
        "print('TensorFlow', tf.version.VERSION, tf.version.GIT_VERSION);"
        "print('Keras', getattr(tf.keras, '__version__', None));"
        "print('OS', platform.platform());"
        "print('Python', sys.version);"
        "print('Build', dict(tf.sysconfig.get_build_info()));"
        "gpus = tf.config.list_physical_devices('GPU');"
        "print('GPUs', [tf.config.experimental.get_device_details(gpu) for gpu in gpus])",
    ),
    workspace=(4, 4),  # Bidirectional makes two one-way calls
    reserves_in_inference=True,  # Keras always tells cuDNN that it is training
    # MinSystemMemory, in gpu_device.cc.
    held_back={0: 500, 7: 1050, 8: 1536, 9: 1800},
    held_back_of_small_cards=225,
)
