#include "compiler/import/language/family.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"

#define JSON(...) #__VA_ARGS__

// clang-format off
static const Family FAMILIES[] = {
    {{"llama", "llama"}, JSON({"max_position_embeddings": 2048}), .permuted = true},
    {{"mistral"},
     JSON({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}),
     WINDOW_EVERYWHERE},
    {{"qwen2", "qwen2"},
     JSON({"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096,
           "use_sliding_window": false, "max_window_layers": 28}),
     WINDOW_IN_LAST_LAYERS},
    {{"qwen3", "qwen3"},
     JSON({"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128,
           "sliding_window": 4096, "use_sliding_window": false, "max_window_layers": 28}),
     WINDOW_IN_LAST_LAYERS, .head_norms = true},
    {{"qwen3_moe", "qwen3moe"},
     JSON({"max_position_embeddings": 32768, "num_key_value_heads": 4, "sliding_window": 4096,
           "use_sliding_window": false, "num_experts_per_tok": 8, "norm_topk_prob": false}),
     WINDOW_EVERYWHERE, .head_norms = true, .experts = true},
    {{"gemma2", "gemma2"},
     JSON({"max_position_embeddings": 8192, "hidden_size": 2304, "num_hidden_layers": 26,
           "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
           "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
           "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 2,
           "attn_logit_softcapping": 50, "final_logit_softcapping": 30}),
     WINDOW_ALTERNATING, .output_norms = true, .norms_add_one = true, .scales_embedding = true,
     .layers_scaled_by_width = 46},
    {{"gemma3_text", "gemma3"},
     JSON({"max_position_embeddings": 131072, "hidden_size": 2304, "num_hidden_layers": 26,
           "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
           "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
           "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
           "rope_theta": 1000000, "rope_local_base_freq": 10000, "final_logit_softcapping": null}),
     WINDOW_ALTERNATING, .multimodal = "gemma3", .head_norms = true, .output_norms = true,
     .norms_add_one = true, .scales_embedding = true, .local_rotary = true,
     .layers_scaled_by_width = 62},
    {{"phi3", "phi3"},
     JSON({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
           "rms_norm_eps": 1e-5, "sliding_window": null, "partial_rotary_factor": 1}),
     WINDOW_EVERYWHERE},
};
// clang-format on

static const char *const PARTS[][ORIGIN_COUNT] = {
    [PART_EMBEDDING] = {"model.embed_tokens", "token_embd"},
    [PART_FINAL_NORM] = {"model.norm", "output_norm"},
    [PART_LOGITS] = {"lm_head", "output"},
    [PART_ATTENTION_NORM] = {"input_layernorm", "attn_norm"},
    [PART_QUERY] = {"self_attn.q_proj", "attn_q"},
    [PART_KEY] = {"self_attn.k_proj", "attn_k"},
    [PART_VALUE] = {"self_attn.v_proj", "attn_v"},
    [PART_QUERY_KEY_VALUE] = {"self_attn.qkv_proj", "attn_qkv"},
    [PART_QUERY_NORM] = {"self_attn.q_norm", "attn_q_norm"},
    [PART_KEY_NORM] = {"self_attn.k_norm", "attn_k_norm"},
    [PART_ATTENTION_OUTPUT] = {"self_attn.o_proj", "attn_output"},
    [PART_ATTENTION_OUTPUT_NORM] = {"post_attention_layernorm", "post_attention_norm"},
    [PART_NETWORK_NORM] = {"post_attention_layernorm", "ffn_norm"},
    [PART_NETWORK_INPUT_NORM] = {"pre_feedforward_layernorm", "ffn_norm"},
    [PART_NETWORK_OUTPUT_NORM] = {"post_feedforward_layernorm", "post_ffw_norm"},
    [PART_ROUTER] = {"mlp.gate", "ffn_gate_inp"},
    [PART_GATE] = {"mlp.gate_proj", "ffn_gate"},
    [PART_UP] = {"mlp.up_proj", "ffn_up"},
    [PART_GATE_UP] = {"mlp.gate_up_proj", "ffn_up"},
    [PART_DOWN] = {"mlp.down_proj", "ffn_down"},
    [PART_EXPERT_GATE] = {"mlp.experts.gate_proj", "ffn_gate_exps"},
    [PART_EXPERT_UP] = {"mlp.experts.up_proj", "ffn_up_exps"},
    [PART_EXPERT_GATE_UP] = {"mlp.experts.gate_up_proj", "ffn_gate_up_exps"},
    [PART_EXPERT_DOWN] = {"mlp.experts.down_proj", "ffn_down_exps"},
};

Status family_find(Origin origin, const char *name, const Family **family, Error *error) {
    SCOPED(Buffer) names = {0};
    for (*family = FAMILIES; *family < FAMILIES + COUNT_OF(FAMILIES); ++*family) {
        const char *spellings[] = {(*family)->names[origin],
                                   origin == ORIGIN_TRANSFORMERS ? (*family)->multimodal : NULL};
        for (size_t i = 0; i < COUNT_OF(spellings) && spellings[i]; i++) {
            if (strcmp(spellings[i], name) == 0) {
                return STATUS_OK;
            }
            buffer_format(&names, "%s%s", names.size ? ", " : "", spellings[i]);
        }
    }
    return FAIL(
        error, STATUS_UNSUPPORTED,
        "unsupported %s \"%.80s\": croft supports %s. Export any other model to ONNX, with ONNX "
        "Runtime GenAI's builder or with Optimum",
        origin == ORIGIN_GGUF ? "architecture" : "model_type", name, buffer_text(&names));
}

PartName part_name(Origin origin, Part part, int layer, const char *suffix) {
    PartName name;
    if (part < PART_ATTENTION_NORM) {
        snprintf(name.text, sizeof name.text, "%s.%s", PARTS[part][origin], suffix);
    } else {
        snprintf(name.text, sizeof name.text, "%s.%d.%s.%s",
                 origin == ORIGIN_GGUF ? "blk" : "model.layers", layer, PARTS[part][origin],
                 suffix);
    }
    return name;
}
