#pragma once

// The names of enums, as base/names.hpp wants them, from Boost.Describe.

#include <boost/describe/enum.hpp>
#include <boost/describe/enumerators.hpp>
#include <cstdint>

#include "base/names.hpp"

#ifdef __CUDACC__
// nvcc cannot compile Boost.Describe, and a kernel needs no names.
#define PERCLOCK_ENUM(Name, ...) enum class Name : std::uint8_t { __VA_ARGS__ };
#else

/// Defines an enum whose enumerators are the words that users see.
#define PERCLOCK_ENUM(Name, ...) BOOST_DEFINE_FIXED_ENUM_CLASS(Name, std::uint8_t, __VA_ARGS__)

namespace perclock {

// Those of the public headers, which must not need Boost.
BOOST_DESCRIBE_ENUM(Regime, interleaved, sustained, from_idle)
BOOST_DESCRIBE_ENUM(Objective, time, energy)
BOOST_DESCRIBE_ENUM(RegimeChoice, interleaved, sustained, both)
BOOST_DESCRIBE_ENUM(Cache, cold, warm)
BOOST_DESCRIBE_ENUM(Launch, graph, gated, direct, traced)
BOOST_DESCRIBE_ENUM(Verdict, faster, slower, same, unresolved, invalid)
BOOST_DESCRIBE_ENUM(Checked, none, unpoisoned, written, values)

template <class E, template <class...> class List, class... Enumerators>
constexpr auto names_of_enumerators(List<Enumerators...> /*tag*/) {
  return internal::names_by_value<E>({{Enumerators::value, Enumerators::name}...});
}

template <class E>
  requires boost::describe::has_describe_enumerators<E>::value
constexpr auto names(E /*tag*/) {
  return names_of_enumerators<E>(boost::describe::describe_enumerators<E>{});
}

namespace internal {
using perclock::names;
}

}  // namespace perclock

#endif
