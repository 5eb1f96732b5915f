# Deployments of the flows. `acp up` starts a server and a worker, and deploys this file.
name: acp-retrieval

# Flows run in this folder, so `config` is a path from here.
build:
  - prefect.deployments.steps.run_shell_script:
      id: here
      script: pwd
      stream_output: false
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ here.stdout }}"

deployments:
  - name: default
    entrypoint: acp_retrieval.extract_features
    work_pool:
      name: local
  - name: default
    entrypoint: acp_retrieval.train_adapt
    work_pool:
      name: local
  - name: default
    entrypoint: acp_retrieval.index_new_files
    work_pool:
      name: local
    # schedule: {cron: "0 3 * * *", timezone: UTC}  # every night, while `acp up` is running
