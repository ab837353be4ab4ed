"""What every algorithm is: a frozen dataclass of options, with pure methods."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, cast

import chex
import flax.linen as nn
import jax
import optax

from ..envs import InputError, Observation, Spec
from ..envs.arguments import Arguments
from ..envs.checks import described
from ..envs.options import NoEffect, OptionError, Options, Positive, Range, Share, Steps
from ..envs.user_code import explained, import_path
from ..experience.base import BatchType, Experience, Transition
from ..experience.replay import ReplayOptions
from ..networks.architecture import Architecture
from ..networks.encoders import CONVOLUTIONS, Picture
from ..networks.groups import Params
from .maths import clip_per_tensor, decayed
from .own_code import own_class
from .types import (
    Clock,
    Decision,
    Learner,
    Learning,
    Loss,
    Memory,
    NetworkState,
    Rates,
    Schedule,
    Update,
)

BUNDLED_NETWORKS = MLP, ENTITIES = "mlp", "entities"
MAX_LAYERS = 32


def _unchanged(tree: Any) -> Any:
    return tree


@dataclasses.dataclass(frozen=True)
class Algorithm(Options, abc.ABC, Generic[Learner, BatchType]):
    """Defines a learning algorithm, as a frozen dataclass of options with pure methods.

    Its fields are the `algo` section of a config. It sees a spec and batches, but never a world.
    Observations and actions have the shape `[batch, agents, ...]`.

    Subclass `OffPolicy` or `OnPolicy`, and define `init`, `actor_params`, `act` and `update`. A
    direct subclass must also define `schedule` and `experience`.

    Attributes:
        spec: The description of the world's agents, which is set before `init` is called.
        data_parallel: Whether each batch may be split among cores or shards. Set this class
            attribute to True if `update` changes the learner only through `minimise`, and its
            loss is a mean over the batch's rows. A subclass does not inherit it.
    """

    network: str = MLP
    network_kwargs: Arguments = dataclasses.field(default_factory=Arguments)
    hidden: tuple[Annotated[int, Range(1, 65_536)], ...] = (64, 64)
    nearest: Annotated[int, Range(1, 32)] = 8
    convolutions: Literal["auto", "nature", "light", "contrast", "small", "flat"] = "auto"
    layer_norm: bool = False
    share_parameters: bool = False
    memory: Literal["gru"] | None = None
    memory_size: Annotated[int, Range(1, 65_536)] = 64
    sequence_length: Annotated[int, Range(1, 100_000)] | None = None
    gamma: Share = 0.95
    reward_scale: Positive = 1.0
    lr: Positive = 1e-3
    lr_decay_steps: Steps | None = None
    lr_final_share: Share = 0.05
    max_grad_norm: Positive | None = 0.5

    # These are no options. The last two are set by `bind`.
    network_class: type[nn.Module] | None = dataclasses.field(init=False, default=None, repr=False)
    spec: Spec = dataclasses.field(init=False, default=Spec(()), repr=False)
    average: Callable[[Any], Any] = dataclasses.field(
        init=False, default_factory=lambda: _unchanged, repr=False
    )

    # The rates, which fix no shape. The loop traces them, so changing one needs no compiling.
    traced: ClassVar[tuple[str, ...]] = (
        *("gamma", "reward_scale", "max_grad_norm"),
        *("lr", "lr_decay_steps", "lr_final_share"),
    )
    # What two runs must agree on, for the weights of one to serve the other.
    structural: ClassVar[tuple[str, ...]] = (
        *("network", "network_kwargs", "hidden"),
        *("convolutions", "layer_norm", "share_parameters", "memory", "memory_size"),
    )
    # Whether training gives vectors for discrete actions too, as a differentiable policy does.
    vector_actions: ClassVar[bool] = False
    # Whether it is built for the option `memory`.
    can_remember: ClassVar[bool] = False
    # Whether `update` may be given a part of each batch. A subclass does not inherit this.
    data_parallel: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.data_parallel = vars(cls).get("data_parallel", is_bundled(cls))

    def __post_init__(self) -> None:
        found, name = None, str(self.network).strip().lower()
        if name not in BUNDLED_NETWORKS:
            hint = "The bundled ones are mlp and entities."
            found = own_class(self.network, "network", nn.Module, hint)
        object.__setattr__(self, "network_class", found)
        object.__setattr__(self, "network", import_path(found) if found else name)
        super().__post_init__()
        if not 1 <= len(self.hidden) <= MAX_LAYERS:
            raise OptionError(f"hidden must list 1 to {MAX_LAYERS} layer widths")
        decays, is_ours = self.lr_decay_steps is not None, self.network_class is None
        self.refuse_unless(decays, "lr_final_share", "without lr_decay_steps")
        self.refuse_unless(is_ours, "convolutions", "with a network of your own")
        self.refuse_unless(self.sees_entities, "nearest", "unless the network is entities")
        if is_ours and self.network_kwargs:
            raise NoEffect("network_kwargs", "without a network of your own", None)
        if self.memory and not self.can_remember:
            raise OptionError(
                f"memory is not built for {self.name}, but for ippo, mappo, pqn, dqn, vdn and qmix"
            )
        for option in ("memory_size", "sequence_length"):
            self.refuse_unless(bool(self.memory), option, "without memory")

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], section: str = "") -> Self:
        with explained(f"{cls.__name__}.__post_init__"):
            options = super().from_mapping(values, section)
        if "network_class" not in vars(options):
            raise InputError(f"{cls.__name__}.__post_init__ must call super().__post_init__()")
        return options

    def replace(self, **changes: Any) -> Self:
        # By its class, since the network's file may have been edited or moved by now.
        return super().replace(**{"network": self.network_class or self.network} | changes)

    # An algorithm defines these. `OffPolicy` and `OnPolicy` define the last two.

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Learner:
        """Makes the *learner*, a pytree of all the arrays that updates change.

        A `NetworkState` is one such pytree. The learner must not hold an optimiser object.
        """

    @abc.abstractmethod
    def actor_params(self, learner: Learner) -> Params:
        """Returns the part of the learner that `act` needs. A saved policy holds this part."""

    @abc.abstractmethod
    def act(
        self,
        params: Params,
        memory: Memory,
        obs: Observation,
        key: jax.Array | None,
        explore: Clock | None,
    ) -> Decision:
        """Chooses the actions for a batch of observations. They are executed and stored unchanged.

        Args:
            params: The result of `actor_params`.
            memory: The recurrent state, with a leading batch axis, or `()` if there is none.
            obs: The observations, with a leading batch axis.
            key: A random key in training, and None elsewhere.
            explore: The clock in training, and None elsewhere.
        """

    @abc.abstractmethod
    def update(self, learner: Learner, batch: BatchType, key: jax.Array, clock: Clock) -> Update:
        """Learns from one batch.

        Args:
            learner: The result of `init`, or the learner from the previous update.
            batch: A `Batch` for `OffPolicy`, or a `Minibatch` for `OnPolicy`.
            key: A random key, the same on all cores. Draw per-row noise from `batch.key`.
            clock: The progress of training, for schedules.
        """

    @abc.abstractmethod
    def schedule(self, num_envs: int) -> Schedule:
        """Returns the sizes of a round of training, given the number of environments."""

    @abc.abstractmethod
    def experience(self, replay: ReplayOptions) -> Experience[Any, Any, BatchType]:
        """Makes the store that keeps transitions and serves batches.

        Args:
            replay: The `replay` section of the config.
        """

    # It may define these.

    def initial_memory(self, key: jax.Array | None) -> Memory:
        """Makes the memory with which one episode starts, without a batch axis.

        By default there is no memory. Outside training, `key` is None.
        """
        return ()

    def annotate(self, learner: Learner, rollout: Transition) -> chex.ArrayTree:
        """Computes on-policy targets, such as advantages, before a round's updates.

        Args:
            learner: The learner at the start of the round.
            rollout: The round's transitions, with the leading axes `[steps, envs]`.

        Returns:
            A pytree of arrays of shape `[steps, envs, ...]`. `update` receives their rows as
                `batch.annotations`.
        """
        return ()

    def optimiser(self, lr: chex.Numeric) -> optax.GradientTransformation:
        """Makes the Optax optimiser for the current learning rate. The default is Adam.

        Gradients are clipped to `max_grad_norm` before they reach it.
        """
        return optax.adam(lr)

    @property
    def uses_state(self) -> bool:
        """Whether the algorithm learns from `obs.state`. If not, no simulator is asked for it."""
        return False

    def check_world(self, spec: Spec, lockstep: bool) -> None:
        """Refuses options that cannot apply to a world. In `lockstep`, all agents act each step."""
        sides = [one.side for group in spec.groups if (one := Picture.of(group, spec))]
        self.refuse_unless(bool(sides), "convolutions", "without image observations")
        least = CONVOLUTIONS.get(self.convolutions, (0,))[0]
        if min(sides, default=0) < least:
            raise OptionError(f"convolutions {self.convolutions} need images of {least}x{least}")
        if self.sees_entities and not spec.has_layouts:
            raise OptionError("network cannot be entities: no agent of this world observes any")
        if not lockstep and self.vector_actions:
            raise OptionError(
                "name must be dqn, or like it, where agents decide at different times"
            )
        if not lockstep and self.memory:
            raise OptionError("memory is not built for agents that decide at different times")
        if not lockstep and not self.share_parameters:
            raise NoEffect("share_parameters", "where one network decides for all", True)

    # It may use these.

    @property
    def architecture(self) -> Architecture:
        """The builder of the networks that the options describe."""
        own = None
        if self.network_class is not None:
            with explained(f"Building algo.network ({self.network_class.__name__})"):
                own = self.network_class(**self.network_kwargs)
        sizes = self.hidden, self.layer_norm, self.convolutions, self.share_parameters
        memory_size = self.memory_size if self.memory else 0
        nearest = self.nearest if self.sees_entities else 0
        return Architecture(self.spec, *sizes, own, memory_size, nearest)

    def allowed(self, obs: Observation) -> jax.Array:
        """Returns the allowed actions, as a bool array of shape `[batch, agents, actions]`."""
        return obs.action_mask & self.spec.action_mask

    def network_state(self, params: Params, with_target: bool = False) -> NetworkState:
        """Bundles new weights with an optimiser state, for `minimise`.

        Args:
            params: The initial weights.
            with_target: Whether to keep target weights too, which start equal to `params`.
        """
        return NetworkState(
            params, params if with_target else {}, self.optimiser(self.lr).init(params)
        )

    def minimise(
        self,
        state: NetworkState,
        loss: Callable[[Params], Loss],
        clock: Clock,
        lr: chex.Numeric | None = None,
    ) -> tuple[NetworkState, Loss]:
        """Takes one gradient step, with clipping and the learning-rate schedule.

        Args:
            state: The weights to train, and their optimiser state.
            loss: A function from weights to a `Loss`.
            clock: The clock that `update` received.
            lr: An initial learning rate that replaces the option `lr`, and decays in the same way.

        Returns:
            The new state, and the loss before the step.
        """

        def value(params: Params) -> tuple[jax.Array, Loss]:
            found = loss(params)
            if not isinstance(found, Loss):
                raise TypeError(f"a loss must be a Loss, not {type(found).__name__}")
            return found.value, found

        grads, found = jax.grad(value, has_aux=True)(state.params)
        grads, metrics = self.average((grads, found.metrics))
        if self.max_grad_norm is not None:
            grads = clip_per_tensor(grads, self.max_grad_norm)
        optimiser = self.optimiser(self.learning_rate(clock.step, lr))
        changes, optimiser_state = optimiser.update(grads, state.optimiser, state.params)
        params: Any = optax.apply_updates(state.params, changes)
        return NetworkState(params, state.target, optimiser_state), found._replace(metrics=metrics)

    def learning_rate(self, step: jax.Array, first: chex.Numeric | None = None) -> chex.Numeric:
        """Gives what is left at this step of a rate that began as `first`, by default `lr`."""
        share = decayed(1, self.lr_final_share, self.lr_decay_steps, step)
        return share * (self.lr if first is None else first)

    # The trainer uses these.

    @property
    def name(self) -> str:
        return name_of(type(self))

    @property
    def sees_entities(self) -> bool:
        return self.network == ENTITIES

    @property
    def own_code(self) -> dict[str, type]:
        """The user's classes, by the option that names each."""
        classes = {"name": type(self), "network": self.network_class}
        return {key: one for key, one in classes.items() if one and not is_bundled(one)}

    @property
    def members(self) -> int:
        """The size of the ensemble."""
        return 1

    def bind(
        self, spec: Spec, rates: Rates | None = None, average: Callable[[Any], Any] = _unchanged
    ) -> Self:
        """Gives a copy for one world and one run, whose `rates` replace those options.

        `average` takes the mean of a pytree over the cores that share each batch.
        """
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        bound = object.__new__(type(self))  # Tracers must not pass through the checks.
        vars(bound).update(fields, **rates or {}, spec=spec, average=average)
        return bound

    def learning(self) -> Learning:
        """Gives what the loop runs of a bound algorithm: itself, or an ensemble of it."""
        return cast(Learning, self)

    def build(self, spec: Spec, rates: Rates | None = None) -> Learning:
        """Sets the algorithm up for a world, so that you can call methods such as `act` yourself.

        Args:
            spec: The world's `learner_spec`.
            rates: New values, which may be traced, for options that can be swept.
        """
        return self.bind(spec, rates).learning()

    def policy_shapes(self, spec: Spec) -> Params:
        """Gives the shapes and types of what `actor_params` picks, in one run."""
        built = self.build(spec)
        return jax.eval_shape(lambda: built.actor_params(built.init(jax.random.key(0))))

    def learner_shapes(self, spec: Spec) -> dict[str, str]:
        """Describes each array of what `init` makes, for one member of one run."""
        learner = jax.eval_shape(lambda: self.bind(spec).init(jax.random.key(0)))
        return described({"learner": learner})


def is_bundled(cls: type) -> bool:
    return cls.__module__.startswith(f"{__package__}.")


def name_of(cls: type) -> str:
    """Gives the `algo.name` of an algorithm's class."""
    return cls.__name__.lower() if is_bundled(cls) else import_path(cls)
