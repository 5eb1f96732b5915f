# Relative paths start from this file. Any key can be overridden, as in `acp run --set train.seed=1`.

# siglip2 and siglip are the most accurate. compact is the fastest, and paper uses the ACP paper's backbones.
preset: $preset
workdir: $workdir

# The images or videos to search. One folder or a list; they are searched recursively, and need no captions.
target:
  media: $target
  $vocabulary  # what they show, one term a line, or a list such as [river, forest]. `acp tag` applies it
  # captions: mine.csv  # for a few of them, to teach it your subject. `acp suggest` chooses which

# Captioned images or videos to learn from. The siglip presets can do without, and adapt to the target
# alone, best with a vocabulary.
$source

# Captions of the target, if you have any. They only measure recall, and can be added after a run.
$evaluation

# store: stores/shared             # let several configs share their features
# scheduler: tcp://127.0.0.1:8786  # extract on a Dask cluster
# model: trained.safetensors       # from `acp export`, in place of a source and training
# train: {method: acp-plus, seed: 0}
