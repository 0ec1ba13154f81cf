"""The policy and its parts, critics and mixers."""
