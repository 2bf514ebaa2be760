# AWS CodeBuild: lint, test, build, smoke-train, and only then push to ECR.
# The project needs privileged mode, a Linux image with Python 3.11, and IMAGE_REPOSITORY:
# ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME.
version: 0.2

env:
  shell: bash
  variables:
    FLAVOUR: gpu
    BASE_IMAGE: debian:bookworm-slim

phases:
  install:
    runtime-versions:
      python: 3.11
  pre_build:
    commands:
      - test -n "$IMAGE_REPOSITORY"
      - scripts/lint
      - scripts/test
  # The push is in this phase because CodeBuild runs post_build even after a failure.
  build:
    commands:
      - IMAGE="$IMAGE_REPOSITORY:$FLAVOUR-${CODEBUILD_RESOLVED_SOURCE_VERSION:-$CODEBUILD_BUILD_NUMBER}"
      - scripts/build-image "$FLAVOUR" "$IMAGE"
      - local_test/smoke.sh "$IMAGE"
      - aws ecr get-login-password | docker login --username AWS --password-stdin "${IMAGE_REPOSITORY%%/*}"
      - docker push "$IMAGE"
