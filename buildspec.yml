# AWS CodeBuild: lint, test, build, train and serve in the image, and only then push to ECR.
# The project needs privileged mode, a Linux image with Python 3.11, and IMAGE_REPOSITORY:
# ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME. Its role must be able to push and describe images there.
version: 0.2

env:
  shell: bash
  variables:
    FLAVOUR: gpu
    # Docker Hub limits pulls by address, and CodeBuild's addresses are shared.
    BASE_IMAGE: public.ecr.aws/docker/library/debian:bookworm-slim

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
      - scripts/push-image "$IMAGE"
