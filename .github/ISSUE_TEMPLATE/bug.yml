name: Bug report
description: Something crashes, computes wrongly, is slow, or a device is not used
body:
  - type: textarea
    id: what-happened
    attributes:
      label: What happened
      description: The command that you ran, what it did, and what you expected. Name the model, if there is one.
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: The output of `ggml-host doctor --verbose APP`
      description: >-
        APP is your application's program or folder. For Python or Node, use `ggml-host doctor --verbose -- COMMAND`.
        With no application, use `ggml-host doctor --verbose`. The report has our version, your system, CPU and GPUs.
        It also shows paths, which may contain your user name, and it repeats your COMMAND. It masks the values of
        key, token, secret and password options, but read it for other secrets and private prompts before you post it.
      render: text
    validations:
      required: true
  - type: textarea
    id: check
    attributes:
      label: For wrong results, the end of the output of `ggml-host check`
      render: text
