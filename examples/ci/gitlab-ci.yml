# For .gitlab-ci.yml. It builds the model and tests it on the farm's runners, for each merge request
# and on the default branch. There, a build that passes goes to prod.
#
# The project needs the variables CROFT_FARM, CROFT_IMAGE (Debian 12 with croft and jq) and, masked,
# CROFT_TOKEN, from `croft token create --scope=submit --name=ci`. A merge request sees only
# variables that are not protected.
default:
  image: $CROFT_IMAGE

# Without these rules, a merge request's pipeline would leave out each job that has none of its own.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

stages: [build, test]

submit:
  stage: build
  script:
    - croft submit model.mlir --weights=weights.safetensors --name=digits --json > build.json
    - echo "BUILD=digits@$(jq .build build.json)" > build.env
  artifacts:
    reports:
      dotenv: build.env

test:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - croft test "$BUILD" --input=@input.npy --expected_output=@expected.npy

promote:
  stage: test
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  # One release at a time, so that each is compared with the one before it.
  resource_group: prod
  script:
    - >
      croft test "$BUILD" --input=@input.npy --expected_output=@expected.npy
      --baseline=digits:prod --max-slowdown=10% --promote=prod
