//! Removes what no effect depends on: instructions, carried values, results, and whole loops and `if`s.
//! ```text
//! s, t = for i, s0, t0 { yield s0 + i, t0 * i };  store s   ->  s = for i, s0 { yield s0 + i };  store s
//! ```

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{Block, Function, Inst, Value, Values};

impl Function {
    /// Takes dead instructions out of their blocks. Values keep their numbers.
    pub fn remove_dead_code(&mut self) {
        // For each value, the loop or `if` that holds or defines it, and its position if that carries it.
        let mut owners: SecondaryMap<Value, Option<(Value, Option<u32>)>> = SecondaryMap::new();
        owners.resize(self.nodes.len());
        let mut work = Vec::new();
        self.walk(Function::BODY, &mut |value| {
            if self[value].has_effect() {
                work.push(value);
            }
            let (Inst::Loop { results, .. } | Inst::If { results, .. }) = &self[value] else { return };
            for block in self[value].blocks() {
                self[block].body.iter().for_each(|&inner| owners[inner] = Some((value, None)));
                for carried in [self[block].parameters.get(1..).unwrap_or(&[]), results] {
                    (0..).zip(carried).for_each(|(position, &each)| owners[each] = Some((value, Some(position))));
                }
            }
        });

        let mut live = EntitySet::with_capacity(self.nodes.len());
        while let Some(value) = work.pop() {
            if !live.insert(value) {
                continue;
            }
            match self[value] {
                Inst::Loop { begin, end, .. } => work.extend([begin, end]),
                ref inst => inst.for_each_operand(|operand| work.push(operand)),
            }
            let Some((owner, position)) = owners[value] else { continue };
            work.push(owner);
            let Some(position) = position.map(|position| position as usize) else { continue };
            work.extend(self[owner].blocks().map(|block| self[block].yields[position]));
            if let Inst::Loop { initial, results, .. } = &self[owner] {
                work.extend([initial[position], results[position]]);
            }
        }
        self.sweep(Function::BODY, &live);
    }

    fn sweep(&mut self, block: Block, live: &EntitySet<Value>) {
        let mut body = std::mem::take(&mut self.blocks[block].body);
        body.retain(|&value| live.contains(value));
        for &value in &body {
            let (Inst::Loop { results, .. } | Inst::If { results, .. }) = &mut self.nodes[value].inst else { continue };
            let kept: Vec<bool> = results.iter().map(|&result| live.contains(result)).collect();
            let prune = |values: &mut Values| {
                let mut flags = std::iter::repeat_n(&true, values.len() - kept.len()).chain(&kept);
                values.retain(|_| flags.next() == Some(&true));
            };
            prune(results);
            if let Inst::Loop { initial, body, .. } = &mut self.nodes[value].inst {
                prune(initial);
                prune(&mut self.blocks[*body].parameters);
            }
            for inner in self[value].blocks() {
                prune(&mut self.blocks[inner].yields);
                self.sweep(inner, live);
            }
        }
        self.blocks[block].body = body;
    }
}
