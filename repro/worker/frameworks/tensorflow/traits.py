from .. import Traits
from ..keras import shared_traits

TRAITS = Traits(
    title="TensorFlow",
    package="tensorflow",
    lacks={
        **shared_traits.LACKS,
        "memory growth with a limit": "TensorFlow cannot combine memory growth with a limit",
    },
    lacks_in_cudnn=shared_traits.LACKS_IN_CUDNN,
    variables={"KERAS_BACKEND": "tensorflow"},  # whatever the user's keras.json says
    uses_keras=True,
    tells_of_backward=False,
    cudnn_on_windows="install CUDA 11.2 and cuDNN 8.1, and put the `bin` folder of each on PATH",
    on_windows="TensorFlow after 2.10 has no GPU on Windows. For Keras 3 on the GPU:\n"
    "  repro setup --framework keras-torch",
    lines={
        "cudnn": [
            "keras.layers.LSTM(..., use_cudnn=False)  # and GRU. In Keras 2: RNN(LSTMCell(...))",
            "model.compile(..., jit_compile=False)  # or Keras 3 now turns XLA on",
        ],
        "precision": [
            "tf.config.experimental.enable_tensor_float_32_execution(False)",
            shared_traits.FLOAT32,
        ],
        "mask": [shared_traits.NO_MASK],
        "memory_growth": [
            'for gpu in tf.config.list_physical_devices("GPU"):',
            "    tf.config.experimental.set_memory_growth(gpu, {value})",
        ],
        "memory_fraction": [
            'gpu = tf.config.list_physical_devices("GPU")[0]',
            "limit = tf.config.LogicalDeviceConfiguration(memory_limit={value} * CARD_MIB)",
            "tf.config.set_logical_device_configuration(gpu, [limit])",
        ],
        "deterministic": [
            "keras.utils.set_random_seed(0)",
            "tf.config.experimental.enable_op_determinism()",
        ],
    },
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
    takes_its_limit=True,
)
