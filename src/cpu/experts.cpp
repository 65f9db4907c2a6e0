#include "cpu/experts.hpp"

#include <cmath>
#include <numbers>

#include "cpu/elements.hpp"
#include "cpu/tiles.hpp"

namespace ziggs {
namespace {

Matrix read_matrix(const ConstTensor& tensor, int64_t expert = 0) {
  Matrix rows(tensor.shape[2], tensor.shape[3]);
  for (int64_t row = 0; row < rows.rows(); ++row) read_row(tensor, 0, expert, row, row_of(rows, row));
  return rows;
}

void write_matrix(const Tensor& tensor, const Matrix& rows, int64_t expert = 0) {
  for (int64_t row = 0; row < rows.rows(); ++row) write_row(tensor, 0, expert, row, row_of(rows, row));
}

/// The choices that name one expert, as places in [tokens, top k], with their tokens.
struct Choices {
  std::vector<int64_t> places;
  std::vector<int64_t> tokens;
};

std::vector<Choices> choices_by_expert(const ExpertsProblem& problem, const ExpertsArguments& arguments) {
  std::vector<Choices> choices(problem.experts);
  for (int64_t place = 0; place < arguments.routing_weights.elements(); ++place) {
    const int64_t expert = std::visit([&](const auto* data) -> int64_t { return data[place]; }, arguments.indices);
    if (expert < 0 || expert >= problem.experts) continue;
    choices[expert].places.push_back(place);
    choices[expert].tokens.push_back(place / problem.top_k);
  }
  return choices;
}

/// One expert's work on its tokens. Both activations are `ups` times a function of `gates`.
struct ExpertPass {
  ExpertPass(const ExpertsProblem& problem, const ExpertsArguments& arguments, int64_t expert, const Matrix& x)
      : gated(problem.activation == Activation::swiglu),
        up(read_matrix(arguments.up, expert)),
        gate(gated ? read_matrix(arguments.gate, expert) : up),
        down(read_matrix(arguments.down, expert)),
        ups(x * up.transpose()),
        gates(gated ? Matrix(x * gate.transpose()) : ups),
        factors(gates.unaryExpr([&](float at) { return factor(at); })) {
    const auto round = [&](float value) { return rounded(problem.dtype, value); };
    hidden = ups.cwiseProduct(factors).unaryExpr(round);
    outputs = Matrix(hidden * down.transpose()).unaryExpr(round);
  }

  [[nodiscard]] float factor(float at) const {
    return gated ? at / (1 + std::exp(-at)) : std::erfc(-at / std::numbers::sqrt2_v<float>) / 2;
  }

  [[nodiscard]] float slope(float at) const {
    if (!gated) return std::exp(-at * at / 2) * std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    const float sigmoid = 1 / (1 + std::exp(-at));
    return sigmoid * (1 + at * (1 - sigmoid));
  }

  bool gated;
  Matrix up, gate, down;
  Matrix ups, gates, factors, hidden, outputs;
};

}  // namespace

void run_experts_on_cpu(const ExpertsProblem& problem, const ExpertsArguments& arguments) {
  const Matrix x = read_matrix(arguments.x);
  const Matrix weights = read_matrix(arguments.routing_weights);
  Matrix out = Matrix::Zero(x.rows(), x.cols());
  int64_t expert = 0;
  for (const auto& [places, tokens] : choices_by_expert(problem, arguments)) {
    const ExpertPass pass(problem, arguments, expert++, x(tokens, Eigen::indexing::all));
    for (int64_t row = 0; row < std::ssize(tokens); ++row)
      out.row(tokens[row]) += weights(places[row]) * pass.outputs.row(row);
  }
  write_matrix(arguments.out, out);
}

void run_experts_backward_on_cpu(const ExpertsProblem& problem, const ExpertsArguments& arguments,
                                 const ExpertsGradients& gradients) {
  const Matrix x = read_matrix(arguments.x);
  const Matrix weights = read_matrix(arguments.routing_weights);
  const Matrix to_out = read_matrix(gradients.out);
  Matrix to_x = Matrix::Zero(x.rows(), x.cols());
  Matrix to_weights = Matrix::Zero(weights.rows(), weights.cols());
  int64_t expert = 0;
  for (const auto& [places, tokens] : choices_by_expert(problem, arguments)) {
    const Matrix inputs = x(tokens, Eigen::indexing::all);
    const ExpertPass pass(problem, arguments, expert, inputs);
    Matrix to_outputs = to_out(tokens, Eigen::indexing::all);
    for (int64_t row = 0; row < std::ssize(tokens); ++row) {
      to_weights(places[row]) = to_outputs.row(row).dot(pass.outputs.row(row));
      to_outputs.row(row) *= weights(places[row]);
    }
    const Matrix to_hidden = to_outputs * pass.down;
    const Matrix to_ups = to_hidden.cwiseProduct(pass.factors);
    const Matrix to_gates =
        to_hidden.cwiseProduct(pass.ups).cwiseProduct(pass.gates.unaryExpr([&](float at) { return pass.slope(at); }));
    write_matrix(gradients.down, to_outputs.transpose() * pass.hidden, expert);
    write_matrix(gradients.up, (pass.gated ? to_ups : Matrix(to_ups + to_gates)).transpose() * inputs, expert);
    if (pass.gated) write_matrix(gradients.gate, to_gates.transpose() * inputs, expert);
    const Matrix to_inputs = Matrix(to_ups * pass.up) + Matrix(to_gates * pass.gate);
    for (int64_t row = 0; row < std::ssize(tokens); ++row) to_x.row(tokens[row]) += to_inputs.row(row);
    ++expert;
  }
  write_matrix(gradients.x, to_x);
  write_matrix(gradients.routing_weights, to_weights);
}

}  // namespace ziggs
