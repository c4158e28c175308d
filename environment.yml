# conda env create -f environment.yml && conda activate speakerlab
# conda-forge supplies Python and a compiled hmmlearn, so no compiler is needed. pip installs the other libraries,
# at the versions in pyproject.toml, because conda-forge's builds of them appear later.
name: speakerlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.14,<3.15 # onnxruntime has no build for 3.15
  - hmmlearn>=0.3.3
  - pip
  - pip:
      - --prefer-binary
      - --editable .[cluster]
