"""Every pretraining setting, with its default. The other presets start from here.

Change one on the command line as `--config.model.layers=6`. A row is one sequence of `seq_len`
tokens, into which several documents may be packed.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()

    # The budget. Setting one of the three in a preset, or on the command line, clears the others.
    config.steps = 100_000  # Optimizer steps.
    config.tokens = 0.0  # Training tokens, counted as rows × seq_len, so with padding.
    config.flops = 0.0  # Training FLOPs, forward and backward.

    config.seed = 0  # Decides the initial weights, the data order, the masks and dropout.
    config.batch_size = 256  # Rows in a step, over all devices.
    config.seq_len = 128  # Tokens in a row.
    # Above 1, each phase reads only 1/repeats as many distinct rows, each that many times.
    config.repeats = 1
    # Weights for the share of the tokens from each --data, in order. If empty, --weight decides.
    config.mixture = ()
    # Changes made once a share of the steps is done, such as ({"start": 0.9, "seq_len": 512},).
    # A phase may set seq_len, batch_size, mixture, optimizer.learning_rate and objective.*.
    config.phases = ()

    # The model's size. With --model, only dropout, dtype, remat and attention are read from here.
    model = config.model = ConfigDict()
    model.family = "bert"  # The `transformers` model type that `export` writes.
    model.layers = 12
    model.width = 768  # The hidden size.
    model.heads = 12  # Attention heads.
    model.key_heads = 0  # Key and value heads, for grouped-query attention. 0 means `heads`.
    model.head_width = 0  # The size of each head. 0 means `width` / `heads`.
    model.mlp_width = 3072  # The feed-forward network's hidden size.
    model.embedding_width = 0  # 0 means `width`. Any other size is projected to `width`.
    model.max_length = 512  # The longest input, in tokens.
    model.block = ""  # Your own subclass of `Block`, as file.py:Class. See docs/extending.md.

    # Positions and attention.
    model.positions = "learned"  # learned, rotary (RoPE), or relative (DeBERTa's)
    model.position_offset = 0  # Unused first rows of the learned position embeddings: 2 in RoBERTa.
    model.rope_theta = 160_000.0  # RoPE's base in global layers.
    model.local_rope_theta = 10_000.0  # RoPE's base in local layers.
    model.rope_scaling = "none"  # Stretches RoPE for a longer context: none, linear, llama3, yarn
    model.rope_factor = 1.0  # By how much it is stretched.
    model.rope_length = 0  # The context length before stretching. llama3 and yarn need it.
    model.relative_buckets = 256  # With relative positions, the buckets in each direction.
    model.distance_bias = False  # MPNet's learned bias on attention scores, by distance.
    model.local_radius = 0  # A local layer attends this far to each side. 0 makes all global.
    model.global_every = 3  # With a local radius, layers 0, 3, 6, ... stay global. 0 means none.
    model.token_types = 2  # Token-type embeddings, which mark the texts of a pair. 0 means none.

    # The blocks.
    model.norm = "post"  # post: after each residual sum. pre: before each branch, and at the end.
    model.rms_norm = False  # RMSNorm in place of LayerNorm.
    model.qk_norm = False  # A norm on each head's queries and keys.
    model.norm_eps = 1e-12
    # A norm after the embeddings. With pre-norm, it replaces the first block's first norm.
    model.embedding_norm = True
    model.bias = True  # Whether linear layers and norms have biases.
    model.unbiased = ()  # Layers that have none even so: any of qkv, attention_out, mlp_in, mlp_out
    model.activation = "gelu"  # gelu (exact), gelu_tanh, relu, silu, tanh
    model.gated = False  # A gated MLP: GeGLU with gelu, SwiGLU with silu.
    model.conv_kernel = 0  # The size of DeBERTa-v2's convolution beside the first block. 0 is off.

    # The heads.
    model.pooler = False  # BERT's dense layer and tanh on the class token. A pair loss turns it on.
    model.lm_transform = True  # BERT's language head: dense, activation, norm, and an output bias.
    model.tied = True  # Whether the language head shares the embedding matrix.

    # How the model is trained.
    model.dropout = 0.1  # Never applied to attention weights, since the TPU kernel cannot do that.
    model.dropout_sites = ("embedding", "attention", "mlp")  # Whose outputs get dropout.
    model.init_std = 0.02  # The standard deviation of the initial weights, before truncation.
    # The dtype of activations and matmul operands: float32, bfloat16, or auto for whichever is
    # faster on this machine. Weights and optimizer state are always float32.
    model.dtype = "auto"
    # Activation checkpointing: none, dots (recomputes all but matmuls), or full (recomputes all).
    model.remat = "none"
    model.attention = "auto"  # The kernel: xla, splash, or auto for splash where a TPU can use it.

    objective = config.objective = ConfigDict()
    # mlm, rtd, causal, mntp, diffusion, gpt_bert, matching, or file.py:Class
    objective.name = "mlm"

    # Masking, for mlm, rtd, mntp, gpt_bert and matching.
    objective.mask_rate = 0.15  # The share of non-special tokens that is chosen for prediction.
    objective.mask_share = 0.8  # The share of chosen tokens that is shown as [MASK].
    objective.random_share = 0.1  # The share shown as a random token. The rest stay as they are.
    objective.selection = "token"  # What is chosen together: token, word, or span of words.
    objective.mean_span = 3.8  # The mean length of a span, in words. Lengths are geometric.

    # Further losses, for mlm, mntp and matching.
    objective.pairs = "none"  # none, next_sentence (BERT's), or sentence_order (ALBERT's)
    # The weight of a loss that asks whether each visible token occurs again in its document.
    objective.duplicate_weight = 0.0

    # Replaced-token detection, for rtd.
    objective.generator_width = 0.25  # The generator's width, relative to the model's.
    objective.generator_depth = 1.0  # Its number of layers, relative to the model's.
    # shared (ELECTRA's), or disentangled (DeBERTa-v3's), which keeps the discriminator's gradient
    # away from the generator's embeddings.
    objective.embeddings = "shared"
    objective.rtd_weight = 50.0  # The weight of the discriminator's loss. The generator's is 1.

    # Settings that an objective declares for itself, such as gpt_bert's causal_share.
    objective.options = ConfigDict()

    optimizer = config.optimizer = ConfigDict()
    # adamw, muon (Muon for the blocks' matrices, AdamW for the rest), or your own file.py:function
    optimizer.name = "adamw"
    optimizer.learning_rate = 1e-4  # The peak, which the warm-up reaches linearly.
    # After the warm-up: linear, cosine, wsd (flat, then falling as 1 - sqrt), or constant, which
    # suits a run that `--resume-from` will branch from.
    optimizer.schedule = "linear"
    optimizer.warmup = 0.01  # The warm-up, as a share of the steps.
    optimizer.warmup_steps = 0  # If set, the warm-up in steps, in place of that share.
    optimizer.decay = 0.2  # The share of the steps over which wsd falls.
    optimizer.final_share = 0.0  # The learning rate at the end, relative to the peak.
    optimizer.beta1 = 0.9  # These three are AdamW's. Muon's momentum is always 0.95.
    optimizer.beta2 = 0.999
    optimizer.eps = 1e-6
    optimizer.weight_decay = 0.01  # Multiplied by the learning rate. Biases and norms have none.
    optimizer.clip = 1.0  # The largest global gradient norm. 0 turns clipping off.

    tokenizer = config.tokenizer = ConfigDict()
    # A file, folder or hub name. If empty, a tokenizer is learned from the data, as set below.
    tokenizer.name = ""
    tokenizer.kind = "wordpiece"  # wordpiece, bpe
    tokenizer.vocab_size = 30522
    tokenizer.lowercase = True

    # Changes to the trained model that --model names.
    adapt = config.adapt = ConfigDict()
    # keep, extend (adds tokens learned from the data), or replace (uses the settings above)
    adapt.tokenizer = "keep"
    adapt.new_tokens = 2048  # The most tokens that `extend` adds.
    adapt.rope_theta = 0.0  # If set, a new RoPE base for the global layers.

    data = config.data = ConfigDict()
    data.text_field = "text"  # The column or field that holds a document.
    # What a document is in plain text: paragraph, line, file, or auto, which takes paragraphs if
    # blank lines separate them, and otherwise lines.
    data.documents = "auto"
    data.holdout = 0.01  # The share of the text that is held out, if there is no validation split.
    data.encoding = ""  # Like --encoding: the encoding of files that are not Unicode, as cp1252.
    data.subset = ""  # Like --subset: a dataset's configuration, or a workbook's sheet.
    data.max_tokens = 0.0  # If set, only a sample of about this many tokens is tokenized.

    # The settings from here on, model.remat and model.attention may change when a run is resumed.

    # The devices form a data × fsdp × tensor mesh. The batch is split over data × fsdp.
    mesh = config.mesh = ConfigDict()
    mesh.data = 0  # Data parallelism. 0 takes all the devices that the other two leave.
    mesh.fsdp = 1  # Over how many devices the weights and optimizer state are sharded.
    mesh.tensor = 1  # Tensor parallelism, over the heads, the MLP and the vocabulary.
    # The most tokens on a device at once. A larger batch uses gradient accumulation.
    # 0 means 2,048 on a CPU, and elsewhere no limit. A step that does not fit is split further.
    config.microbatch_tokens = 0
    config.tpu = ""  # The TPU slice that the recipe is sized for, and `plan`'s default.

    config.checkpoint_every = 10_000  # In steps. 0 turns it off. The last step is always saved.
    config.checkpoint_minutes = 15.0  # Also saves once this long has passed. 0 turns it off.
    config.keep_checkpoints = 2  # How many of the latest are kept. 0 keeps all.
    config.milestones = ()  # Steps that are saved and always kept, such as (1000, 5000).
    config.log_every = 100  # Steps between lines of metrics. With 0, only evaluations are logged.
    # Steps between evaluations. Step 0 and the end of each phase are evaluated even if this is 0.
    config.eval_every = 5_000
    config.eval_rows = 4096  # The most held-out rows in an evaluation. 0 turns that loss off.
    # Also scored at each evaluation, as ({"task": "blimp", "data": "blimp/", "examples": 1000},).
    config.eval_tasks = ()
    config.wandb = ""  # A Weights & Biases project that also gets the metrics.
    config.profile_steps = 0  # Traces this many steps, for TensorBoard's profiler.
    return config
