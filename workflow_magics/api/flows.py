"""The released path of `prepare`, which plans a JSON flow."""

from workflow_magics.api.sources.flows import prepare as prepare
