//! Where a recurrent network's weights lie in their one buffer: each layer's matrices, then all the biases.

use super::{BAD_PARAM, Descriptor};
use crate::driver::Raw;
use crate::{Out, give};

#[derive(Clone, Copy, Default)]
pub struct Network {
    gates: usize,
    directions: usize,
    inputs: usize,
    hidden: usize,
    /// Equal to `hidden` unless the output is projected.
    outputs: usize,
    layers: usize,
    element_bytes: usize,
}

impl Network {
    /// Rows and columns of each matrix of one direction of one layer, in the order of their ids.
    fn matrices(&self, pseudo_layer: usize) -> Vec<(usize, usize)> {
        let inputs =
            if pseudo_layer < self.directions { self.inputs } else { self.outputs * self.directions };
        let mut matrices = vec![(self.hidden, inputs); self.gates];
        matrices.extend(vec![(self.hidden, self.outputs); self.gates]);
        matrices.extend((self.outputs != self.hidden).then_some((self.outputs, self.hidden)));
        matrices
    }

    fn pseudo_layers(&self) -> usize {
        self.layers * self.directions
    }

    /// In elements.
    fn matrix_offset(&self, pseudo_layer: usize, id: usize) -> usize {
        let earlier = (0..pseudo_layer).flat_map(|layer| self.matrices(layer));
        earlier
            .chain(self.matrices(pseudo_layer).into_iter().take(id))
            .map(|(rows, columns)| rows * columns)
            .sum()
    }

    fn bias_offset(&self, pseudo_layer: usize, id: usize) -> usize {
        self.matrix_offset(self.pseudo_layers(), 0) + (pseudo_layer * 2 * self.gates + id) * self.hidden
    }
}

export! {
    fn cudnnSetRNNDescriptor_v8(
        rnn: &mut Descriptor, _algorithm: i32, cell: u32, _bias: i32, bidirectional: u32, _input: i32, data_type: i32,
        _precision: i32, _math: i32, inputs: u32, hidden: u32, projection: u32, layers: u32,
    ) {
        rnn.data_type = data_type;
        rnn.network = Network {
            // ReLU, tanh, LSTM, GRU.
            gates: *[1, 1, 4, 3].get(cell as usize).ok_or(BAD_PARAM)?,
            directions: bidirectional as usize + 1,
            inputs: inputs as usize,
            hidden: hidden as usize,
            outputs: if projection == 0 { hidden } else { projection } as usize,
            layers: layers as usize,
            // Float, double, or a half.
            element_bytes: *[4, 8].get(data_type as usize).unwrap_or(&2),
        };
        Ok(())
    }
    fn cudnnGetRNNWeightSpaceSize(_handle: Raw, rnn: &Descriptor, out: Out<usize>) {
        give(out, rnn.network.bias_offset(rnn.network.pseudo_layers(), 0) * rnn.network.element_bytes)
    }
    fn cudnnGetRNNTempSpaceSizes(
        _handle: Raw, _rnn: Raw, _mode: i32, _x: Raw, work: Out<usize>, reserve: Out<usize>,
    ) {
        give(work, 0).and(give(reserve, 0))
    }
    fn cudnnGetRNNWeightParams(
        _handle: Raw, rnn: &Descriptor, pseudo_layer: u32, _bytes: usize, weights: Raw, id: u32,
        matrix: Option<&mut Descriptor>, matrix_at: Out<Raw>, bias: Option<&mut Descriptor>, bias_at: Out<Raw>,
    ) {
        let (network, layer, id) = (rnn.network, pseudo_layer as usize, id as usize);
        let (rows, columns) = *network.matrices(layer).get(id).ok_or(BAD_PARAM)?;
        for (tensor, columns) in [(matrix, columns), (bias, 1)] {
            if let Some(tensor) = tensor {
                (tensor.data_type, tensor.dimensions) = (rnn.data_type, vec![1, rows as i32, columns as i32]);
            }
        }
        let address = |offset: usize| weights + offset * network.element_bytes;
        give(matrix_at, address(network.matrix_offset(layer, id)))?;
        give(bias_at, if id < 2 * network.gates { address(network.bias_offset(layer, id)) } else { 0 })
    }
}
